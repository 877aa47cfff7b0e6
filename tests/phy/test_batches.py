"""The torch dataset, and the model with Sionna's interface."""

import itertools

import numpy as np
import pytest
from scipy import stats

from fastchan import phy
from fastchan._backend import backend_for, on_host
from fastchan.phy.synthesis.ranges import Ranges

GRID = [0, 1e-3], np.arange(5) * 1e5
RANGES = {"snr_db": (0, 30), "doppler_hz": (10, 300), "delay_spread_ns": (30, 1000)}
torch_devices = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@torch_devices
def test_a_batch_is_the_response_at_its_parameters(where):
    names = ["TDL-C", "CDL-D"]
    noisy, clean, drawn = phy.Batches(names, *GRID, seed=1, num_rx=2, batch_size=501, device=where, **RANGES).batch(1)
    assert {part.device.type for part in (noisy, clean, *drawn.values())} == {where}
    drawn = {name: on_host(values) for name, values in drawn.items()}
    for name, (low, high) in RANGES.items():
        assert stats.kstest(drawn[name], stats.uniform(low, high - low).cdf).pvalue > 1e-4
    assert abs(np.corrcoef([drawn[name] for name in RANGES]) - np.eye(3)).max() < 5 / 501**0.5
    options = {"seed": 1, "num_rx": 2, "first_realization": 501, "which": drawn.pop("channel")} | drawn
    np.testing.assert_allclose(on_host(noisy), phy.frequency_response(names, *GRID, **options), atol=1e-4)
    options["snr_db"] = None
    np.testing.assert_allclose(on_host(clean), phy.frequency_response(names, *GRID, **options), atol=1e-4)


def test_parameters_are_drawn_alike_on_every_back_end(device):
    ranges, found = Ranges(["TDL-C", "CDL-D"], 1, 0, None, None, **RANGES), []
    for where in "cpu", device:
        with backend_for(device=where) as backend:
            request = ranges.request(backend, GRID[0], 5, 3)[0]
            found.append([on_host(part) for part in (*request.responses(GRID[1], True), request.delays_s())])
    for part, expected in zip(*found, strict=True):
        np.testing.assert_allclose(part, expected, rtol=1e-3)


def test_workers_and_batch_sizes_change_nothing():
    import torch

    small, large = (phy.Batches("TDL-A", *GRID, seed=1, batch_size=size, **RANGES) for size in (2, 6))
    loader = torch.utils.data.DataLoader(small, batch_size=None, num_workers=2)
    assert torch.equal(torch.cat([batch.noisy for batch in itertools.islice(loader, 3)]), large.batch(0).noisy)


@torch_devices
@pytest.mark.parametrize(("direction", "users"), [("uplink", (1, 3)), ("downlink", (3, 1))])
def test_the_model_has_sionnas_axes_and_moves_on(where, direction, users):
    channel = phy.Channel("CDL-D", 70, delay_spread_ns=100, direction=direction)
    model = phy.SionnaModel(channel, seed=1, num_rx=4, num_tx=2, num_users=3, device=where)
    model(1, 5, 14e3)
    gains, delays = map(on_host, model(batch_size=2, num_time_steps=5, sampling_frequency=14e3))
    assert (gains.shape, gains.dtype) == ((2, users[0], 4, users[1], 2, 13, 5), np.complex64)
    assert (delays.shape, delays.dtype) == ((2, *users, 13), np.float32)
    # What Sionna's OFDMChannel makes of them.
    h = np.einsum("burvspt,buvpf->buvrstf", gains, np.exp(-2j * np.pi * delays[..., None] * GRID[1]))
    options = {"seed": 1, "num_rx": 4, "num_tx": 2, "num_realizations": 6, "first_realization": 3}
    expected = phy.frequency_response(channel, np.arange(5) / 14e3, GRID[1], **options)
    np.testing.assert_allclose(h.reshape(expected.shape), expected, atol=1e-4)


def test_the_model_draws_delay_spreads_and_can_go_back():
    model = phy.SionnaModel("TDL-A", seed=1, delay_spread_ns=(30, 300), precision="double")
    gains, delays = map(on_host, model(50, 1, 1.0))
    spreads_ns = delays[:, 0, 0, -1] / 9.6586e-9
    assert (gains.dtype, 30 < spreads_ns.min() < 60, 270 < spreads_ns.max() < 300) == (np.complex128, True, True)
    model.next_realization = 7
    np.testing.assert_array_equal(on_host(model(None, 1, 1.0)[0]), gains[7:8])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phy.Batches("EPA5", *GRID, seed=1, snr_db=(9, 0)), "the top of snr_db"),
        (lambda: phy.Batches("EPA5", *GRID, seed=1, doppler_hz=(1, 2, 3)), "lowest, highest"),
        (lambda: phy.Batches("EPA5", *GRID, seed=1, delay_spread_ns=(30, 90)), "fixed delays"),
        (lambda: phy.Batches([], *GRID, seed=1), "at least one channel"),
        (lambda: phy.Batches("EPA5", *GRID, seed=1, num_rx=256, batch_size=10**6), "limit is 8 GiB"),
        (lambda: phy.SionnaModel("EPA5", seed=1)(10**4, 10**8, 1e6), "limit is 8 GiB"),
        (lambda: phy.SionnaModel("EPA5", seed=1)(1, 1, 0), "sampling_frequency"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
