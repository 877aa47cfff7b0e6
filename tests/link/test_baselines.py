import itertools

import numpy as np
import pytest

from fastchan import _jobs as jobs
from fastchan import link, phy
from fastchan._backend import backend_for
from fastchan.link.trajectory import Trajectory


def plain_loop(margins, failures, step, target, transmissions=1, most=30, most_used=30):
    offset, chosen, taken, top = 0, [], set(), margins.shape[1] - 1
    for slot, row in enumerate(margins.tolist()):
        if slot >= 4 and (sent := chosen[slot - 4]) >= 0:
            count = int(failures[slot - 4, sent])
            offset = min(most, offset + (-step * (sent > 0) if count else step * target / (1 - target) * (sent < top)))
            taken |= {slot + 4 * again for again in range(min(count, transmissions - 1))}
        allowed = [mcs for mcs, margin in enumerate(row) if margin + min(offset, most_used) >= 0]
        chosen.append(-1 if slot in taken else max(allowed, default=0))
    return chosen


@pytest.mark.parametrize("transmissions", [1, 3])
def test_the_kernel_equals_a_plain_loop(device, transmissions):
    rng, settings = np.random.default_rng(0), np.array([[0.1, 0.1], [0.9, 0.3]])
    margins = rng.uniform(-9, 25, (500, 1)) - np.linspace(-5, 20, 9)
    failures = np.ceil(-(margins + rng.normal(-1, 2, (500, 1)))).clip(0, transmissions).astype(np.uint8)
    with backend_for(device=device) as backend:
        out, on = backend.xp.empty((2, 500), np.int8), lambda a: backend.array(a, a.dtype)
        backend.run(
            jobs.OuterLoop(
                margins_db=on(margins),
                failures=on(failures),
                missed=on(np.zeros(500, bool)),
                num_grants=500,
                num_mcs=9,
                settings=on(np.c_[settings, [0, 0]]),
                num_settings=2,
                delay=4,
                max_transmissions=transmissions,
                most_offset_db=1.5,
                most_used_db=0.5,
                out=out,
                last_offset_db=backend.xp.empty(2),
            )
        )
    assert out.tolist() == [plain_loop(margins, failures, *row, transmissions, 1.5, 0.5) for row in settings]


@pytest.mark.parametrize(
    ("name", "snr_db", "share_of_clairvoyant"),
    [("EPA5-high", 10, 0.86), ("EVA300", 10, 0.7), ("AWGN", 7.3, 0.97), ("EVA70", [22] * 2000 + [7] * 2000, 0.72)],
)
def test_the_baseline_is_as_good_as_any_plain_outer_loop_in_hindsight(name, snr_db, share_of_clairvoyant):
    run = Trajectory(link.Link(), phy.Channel.parse(name), np.broadcast_to(snr_db, 4000) * 1.0, 5, "evaluation/0")
    schemes, rivals = run.link.schemes, []
    for report, step, target in itertools.product(("long-term", "per-subcarrier"), (0.03, 0.12, 0.5), (0.1, 0.03)):
        margins = run.heard.by_slot(run.heard.report(report), -99)[:, schemes.order] - schemes.needed_db(0.1)
        failed, bits = run.outcomes(np.array(plain_loop(margins, run.failures[:, 0], step, target)), run.usual_options)
        rivals.append(bits[1000:].mean() * (failed[1000:].mean() < 0.11))
    ours = link.simulate("olla", name, snr_db, 4000, 5)["bits"][1000:].mean()
    assert ours > 0.985 * max(rivals)
    # The rivals share its reports; this would fall if those grew worse.
    assert ours > share_of_clairvoyant * ((run.failures[:, 0] == 0) * schemes.bits).max(axis=1)[1000:].mean()


def test_reports_hold_for_paths_outside_the_usual_delays():
    near, far = (phy.Channel(phy.Taps([first, first + 900], [0, -3]), 20) for first in (0, 9000))
    for channel in near, far:
        run = Trajectory(link.Link(), channel, np.full(400, 20.0), 1, "test")
        error = run.heard.report("per-subcarrier")[:-1, 2] - run.quality_db(np.arange(2, 400, 2))[:, 0, 2]
        assert np.median(abs(error)) < 0.8
