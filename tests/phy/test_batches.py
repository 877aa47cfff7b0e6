"""The torch dataset, and the model with Sionna's interface."""

import copy
import itertools
import sys
from types import SimpleNamespace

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
    batches = phy.Batches(names, *GRID, seed=1, num_rx=2, batch_size=501, device=where, **RANGES)
    noisy, clean, drawn = batches.batch(1)
    assert {part.device.type for part in (noisy, clean, *drawn.values())} == {where}
    drawn = {name: on_host(values) for name, values in drawn.items()}
    for name, (low, high) in RANGES.items():
        assert stats.kstest(drawn[name], stats.uniform(low, high - low).cdf).pvalue > 1e-4
    assert abs(np.corrcoef([drawn[name] for name in RANGES]) - np.eye(3)).max() < 5 / 501**0.5
    options = {"seed": 1, "num_rx": 2, "first_realization": 501, "which": drawn.pop("channel")} | drawn
    options["stream"] = batches.stream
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
    expected = phy.frequency_response(channel, np.arange(5) / 14e3, GRID[1], stream=model.stream, **options)
    np.testing.assert_allclose(h.reshape(expected.shape), expected, atol=1e-4)


def test_the_model_draws_delay_spreads_and_can_go_back():
    model = phy.SionnaModel("TDL-A", seed=1, delay_spread_ns=(30, 300), precision="double")
    gains, delays = map(on_host, model(50, 1, 1.0))
    spreads_ns = delays[:, 0, 0, -1] / 9.6586e-9
    assert (gains.dtype, 30 < spreads_ns.min() < 60, 270 < spreads_ns.max() < 300) == (np.complex128, True, True)
    model.next_realization = 7
    np.testing.assert_array_equal(on_host(model(None, 1, 1.0)[0]), gains[7:8])


@pytest.mark.parametrize(
    "change",
    [
        {"channel": "TDL-C100-70"},
        {"channel": "TDL-A100-75"},
        {"channel": "TDL-A300-70"},
        {"channel": "TDL-A100-70-high"},
        {"channel": ["TDL-A100-70", "TDL-B100-70"]},
        {"num_rx": 2},
        {"doppler_hz": (0, 300)},
        {"delay_spread_ns": 200},
        {"snr_db": 20},
        {"stream": "test"},
    ],
    ids=str,
)
def test_sets_that_differ_share_no_draws(change):
    usual = {"channel": "TDL-A100-70", "times_s": [0], "frequencies_hz": [0], "seed": 1, "batch_size": 2000}
    parts = []
    for options in usual, usual | change:
        noisy, clean, _ = phy.Batches(**options).batch(0)
        parts += [on_host(part[:, 0].ravel()) for part in (clean, noisy - clean)]
    np.testing.assert_allclose(abs(np.corrcoef(parts)), np.eye(4), atol=5 / 2000**0.5)


def test_models_with_other_arrays_share_no_draws():
    arrays = phy.PanelArray(), phy.PanelArray(pattern="38.901")
    models = [phy.SionnaModel(phy.Channel("CDL-C", delay_spread_ns=100, rx_array=array), seed=1) for array in arrays]
    assert abs(np.corrcoef([on_host(model(2000, 1, 1.0)[0]).sum(axis=5).ravel() for model in models])[0, 1]) < 0.11


def test_a_sets_stream_is_stable_however_it_is_spelled():
    one = phy.Batches("EVA5", *GRID, seed=1, snr_db=10)
    other = phy.Batches([phy.Channel("EVA", 5.0)], [0], [0], seed=1, snr_db=(10.0, 10), num_rx=1, batch_size=3)
    assert one.stream == other.stream == "0/5617976870c29555"


def test_the_label_is_the_true_snr_whatever_the_antennas(device):
    arrays = phy.PanelArray(1, 1, "V", "38.901"), phy.PanelArray(1, 1, "H")
    channels = ["TDL-A100", *(phy.Channel("CDL-D", delay_spread_ns=100, rx_array=array) for array in arrays)]
    with backend_for(device=device) as backend:
        request = Ranges(channels, 1, 0, None, None, snr_db=10).request(backend, [0], 1, 3000)[0]
        noisy, clean = (on_host(h).reshape(-1, 3) for h in request.responses([0], True))
    signal, noise = (np.mean(abs(part) ** 2, axis=0) for part in (clean, noisy - clean))
    assert signal.max() / signal.min() > 100
    assert signal / noise == pytest.approx([10] * 3, rel=5 * (2 / 1000) ** 0.5)


def test_the_model_follows_sionnas_configuration(monkeypatch):
    import torch

    config = SimpleNamespace(precision="double", device="cuda:1")
    monkeypatch.setitem(sys.modules, "sionna.phy", SimpleNamespace(config=config))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert phy.SionnaModel("EPA5", seed=1).device == torch.device("cuda:1")
    assert phy.SionnaModel("EPA5", seed=1, device="cpu")(1, 1, 1.0)[0].dtype == torch.complex128
    assert phy.SionnaModel("EPA5", seed=1, device="cpu", precision="single")(1, 1, 1.0)[0].dtype == torch.complex64


def test_a_compiled_model_moves_on_within_one_graph():
    import torch

    model = phy.SionnaModel(["TDL-A100-70", "CDL-D30-5"], seed=1, num_rx=2, num_users=2)
    twin = copy.deepcopy(model)

    def twice(model, size):
        return [part * 2 for _ in range(2) for part in model(size, 3, 14e3)]

    compiled = torch.compile(twice, backend="aot_eager", fullgraph=True)
    for size in [2] * 10 + [3, 4]:  # more calls than torch would compile anew
        assert all(map(torch.equal, compiled(model, size), twice(twin, size)))
    assert model.next_realization == 108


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
