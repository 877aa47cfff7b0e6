import tracemalloc

import numpy as np
import pytest

from fastchan import phy
from fastchan._backend import backend_for, on_host
from fastchan.phy.synthesis.passage import Passage
from fastchan.phy.synthesis.paths import WORKING_BYTES

RATE_HZ = 30.72e6
pytestmark = pytest.mark.filterwarnings("ignore:the waveform is wider")  # most tests send white ones


def error_db(found, expected):
    return 20 * np.log10(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def waveform(*shape):
    return np.exp(2j * np.pi * np.random.default_rng(0).random(shape)).astype(np.complex64)


@pytest.mark.parametrize(
    ("name", "rate_hz", "num_rx"),
    [
        ("EVA5-high", RATE_HZ, 3),
        ("EPA300", RATE_HZ, 2),
        ("CDL-D100-900", 1e6, 3),
        ("ETU300", 2e5, 1),
        ("EPA300", 1e4, 2),
    ],
)
def test_tones_meet_the_response_of_each_instant(device, put, name, rate_hz, num_rx):
    """Each tone is a waveform whose delayed copies are known exactly."""
    first, tones = 2**32 - 70, np.array([-0.4, 0.13]) * rate_hz
    times = (first + np.arange(-100, 250)) / rate_hz
    sent = np.exp(2j * np.pi * np.outer(tones, times))
    options = {"seed": 1, "num_rx": num_rx, "first_realization": 2}
    around = {"before": sent[:, :100], "after": sent[:, -100:], "first_sample": first}
    found = on_host(phy.propagate(name, put(sent[:, 100:-100]), rate_hz, **around, **options))
    h = phy.frequency_response(name, times[100:-100], tones, num_tx=2, **options)[0]
    assert error_db(found, np.einsum("rsts,st->rt", h, sent[:, 100:-100])) < -58


@pytest.mark.parametrize("name", ["TDL-C300-5-medium", "CDL-B300-5", "TDLA10-5"])
def test_an_ofdm_modem_sees_the_frequency_response(name):
    size, prefix, used = 1024, 104, np.arange(-410, 410)  # 30 kHz, on 80% of the band
    grid = np.zeros((2, 14, size), complex)
    grid[..., used] = waveform(2, 14, len(used))
    symbols = np.fft.ifft(grid)
    sent = np.concatenate([symbols[..., -prefix:], symbols], axis=-1).reshape(2, -1)
    received = phy.propagate(name, sent, RATE_HZ, seed=1).reshape(2, 14, -1)
    early = 12  # keeps the next symbol out of the window
    found = np.fft.fft(np.roll(received[..., prefix - early : -early], -early, axis=-1))[..., used]
    middles = (np.arange(14) * (size + prefix) + prefix - early + (size - 1) / 2) / RATE_HZ
    h = phy.frequency_response(name, middles, used * 30e3, seed=1, num_rx=2, num_tx=2)[0]
    assert error_db(found, (h * grid[..., used]).sum(axis=1)) < -60


def ofdm(size, used):
    grid = np.zeros((1, 14, size), complex)
    grid[..., np.arange(used) - used // 2] = waveform(1, 14, used)
    symbols = np.fft.ifft(grid)
    return np.concatenate([symbols[..., -size // 14 :], symbols], axis=-1).reshape(1, -1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("size", "used", "is_wide"),
    [(4096, 3276, 0), (1536, 1200, 0), (1024, 792, 0), (128, 72, 0), (1024, 900, 1), (256, 245, 1), (1024, 1022, 1)],
)
def test_the_outermost_tones_are_right(size, used, is_wide):
    options = {"seed": 1, "bandwidth_hz": used / size * RATE_HZ if is_wide else None}
    phy.propagate("TDL-C300", ofdm(size, used), RATE_HZ, **options)
    edges = np.array([-0.5, 0.5]) * used / size
    sent = np.exp(2j * np.pi * np.outer(edges, np.arange(-1300, 1300)))
    found = phy.propagate("TDL-C300", np.broadcast_to(sent, (8, 2, 2600)), RATE_HZ, **options)[..., 1300]
    h = phy.frequency_response("TDL-C300", [0], edges * RATE_HZ, seed=1, num_rx=2, num_tx=2, num_realizations=8)
    assert error_db(found, np.einsum("brss->br", h[:, :, :, 0])) < -58


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "used"), [(64, 64), (1024, 1024), (1024, 900), (64, 56)])
def test_loaded_edges_are_named_unless_the_delays_are_whole(put, size, used):
    with pytest.warns(UserWarning, match="give its width as bandwidth_hz") as caught:
        phy.propagate("TDL-C300", put(ofdm(size, used)), RATE_HZ, seed=1)
    assert caught[0].filename == __file__
    phy.propagate(phy.Channel(phy.Taps([0, 300], [0, 0])), put(ofdm(size, used)), 1e7, seed=1)


def test_twelve_samples_around_a_piece_are_enough():
    sent = waveform(1, 300)  # the longest delay is 12.6 samples
    around = {"before": sent[:, 76:100], "after": sent[:, 200:212], "first_sample": 100}
    part = phy.propagate("EPA70", sent[:, 100:200], RATE_HZ, seed=1, **around)
    np.testing.assert_array_equal(part, phy.propagate("EPA70", sent, RATE_HZ, seed=1)[:, 100:200])


@pytest.mark.parametrize(("name", "rate_hz"), [("EPA300", RATE_HZ), ("CDL-D100-900", 1e6), ("EPA300", 1e4)])
def test_the_adjoint_is_the_conjugate_transpose(device, name, rate_hz, monkeypatch):
    monkeypatch.setitem(WORKING_BYTES, device.partition(":")[0], 2**14)  # several blocks
    spans, size = [range(-5, 0), range(70), range(70, 100)], 70
    passage = Passage(phy.Channel.parse(name), 1, rate_hz, 12, (2, 3, 2, size), 2**32 - 41, 4, spans, None)
    values = waveform(2, 5, 105)
    sent, received = np.split(values[:, :2], [5, 75], axis=-1), values[:, 2:, :size]
    with backend_for(device=device) as backend:
        forward = on_host(passage.forward(backend, [backend.array(part, np.complex64) for part in sent]))
        back = list(map(on_host, passage.adjoint(backend, backend.array(received, np.complex64))))
    scale = np.linalg.norm(forward)  # of the product, whose terms have random phases
    assert abs(np.vdot(received, forward) - sum(map(np.vdot, back, sent))) < 1e-5 * scale


@pytest.mark.filterwarnings("ignore:Input #")  # of single precision
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_gradients_reach_the_waveform(where):
    import torch

    def through(before, sent, after):
        options = {"seed": 1, "snr_db": 10, "first_sample": 3}
        return phy.propagate("EVA900", sent, 2e6, before=before, after=after, **options)

    parts = [torch.tensor(waveform(2, size), device=where) for size in (3, 6, 2)]
    parts = [part.requires_grad_() for part in (parts[0], parts[1].to(torch.complex128), parts[2].real.clone())]
    with torch.no_grad():
        expected = on_host(through(*parts))
    np.testing.assert_array_equal(on_host(through(*parts).detach()), expected)

    def widened(*parts):
        return torch.as_tensor(through(*parts)).to(torch.complex128)

    # The map is linear, so a long step is exact.
    options = {"eps": 1.0, "atol": 1e-5, "rtol": 1e-5, "fast_mode": True}
    assert torch.autograd.gradcheck(widened, parts, **options)
    assert torch.autograd.gradgradcheck(widened, parts, **options)


def test_a_compiled_function_can_propagate():
    import torch

    def loss(sent):
        return phy.propagate("EPA70", 2 * sent, 1e6, seed=1).abs().sum()

    sent = torch.tensor(waveform(1, 9), requires_grad=True)
    gradients = [torch.autograd.grad(own(sent), sent)[0] for own in (loss, torch.compile(loss, backend="eager"))]
    assert torch.equal(*gradients)


def test_other_gradients_are_not_dropped_in_silence():
    import torch

    with pytest.warns(UserWarning, match="needs gradients"):
        phy.tap_gains("EPA5", [0], seed=1, doppler_hz=torch.ones(2, requires_grad=True))
    with pytest.warns(UserWarning, match="needs gradients"):
        list(phy.propagate_pieces("EPA5", [torch.ones(1, 20, requires_grad=True)], 1e6, seed=1))


@pytest.mark.parametrize(("doppler_hz", "bandwidth_hz"), [(70, None), (9000, None), (70, 29e6)])
def test_pieces_join_up_exactly(device, doppler_hz, bandwidth_hz):
    channel, sent = phy.Channel("EPA", doppler_hz), waveform(1, 300)
    options = {"seed": 1, "snr_db": 10, "num_rx": 3, "first_sample": 2**32 - 111, "device": device}
    options["bandwidth_hz"] = bandwidth_hz
    whole = on_host(phy.propagate(channel, sent, RATE_HZ, **options))
    pieces = phy.propagate_pieces(channel, np.split(sent, [1, 1, 8, 25, 140, 297], axis=1), RATE_HZ, **options)
    np.testing.assert_array_equal(np.concatenate(list(map(on_host, pieces)), axis=1), whole)


def test_rows_and_long_waveforms_are_cut_without_a_trace():
    sent, options = waveform(2, 2, 600_000), {"seed": 1, "num_rx": 1}
    whole = phy.propagate("EPA70", sent, 1e7, snr_db=[0, 20], **options)
    around = {"before": sent[1, :, :400_001], "first_sample": 400_001, "first_realization": 1}
    part = phy.propagate("EPA70", sent[1, :, 400_001:], 1e7, snr_db=20, **around, **options)
    np.testing.assert_array_equal(part, whole[1, :, 400_001:])


def test_awgn_adds_up_the_antennas_and_white_noise(device):
    sent = waveform(2, 2, 1000)
    clean = on_host(phy.propagate("AWGN", sent, 1e6, seed=1, num_rx=3, device=device))
    np.testing.assert_allclose(clean, np.repeat(sent.sum(axis=1, keepdims=True), 3, axis=1), atol=1e-6)
    noise = on_host(phy.propagate("AWGN", sent, 1e6, seed=1, num_rx=3, snr_db=[0, 20], device=device)) - clean
    noise = (noise * [[[1]], [[10]]]).reshape(6, -1)
    np.testing.assert_allclose(noise @ noise.conj().T / 1000, np.eye(6), atol=5 / 1000**0.5)
    assert abs(np.mean(noise[:, 1:] * noise[:, :-1].conj())) < 5 / noise.size**0.5


def test_a_recording_plays_to_its_end():
    channel, sent = phy.Channel.parse("EPA70"), waveform(1, 10_001)
    gains = phy.tap_gains(channel, np.arange(11) * 1e-3, seed=1, num_rx=2)[0].transpose(2, 0, 1, 3)
    recorded = phy.Recorded(gains, np.array(channel.taps.delays_ns) * 1e-9, 1e-3)
    assert error_db(phy.propagate(recorded, sent, 1e6, seed=2), phy.propagate(channel, sent, 1e6, seed=1)) < -60
    with pytest.raises(ValueError, match="ends at"):
        phy.propagate(recorded, sent, 1e6, seed=1, first_sample=1)


def test_memory_is_the_output_plus_a_constant():
    sent = np.zeros((2, 3_000_000), np.complex64)
    tracemalloc.start()
    phy.propagate("EPA70", sent, RATE_HZ, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sent.nbytes + 20 * 2**20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": np.ones(9)}, r"\[tx, sample\]"),
        ({"samples": np.ones((300, 2))}, "1 to 256 antennas"),
        ({"samples": np.broadcast_to(1, (1, 10**10))}, "limit is 8 GiB"),
        ({"sample_rate_hz": 0}, "sample_rate_hz"),
        ({"sample_rate_hz": 30.72}, "give 30.72e6"),
        ({"sample_rate_hz": 1966.08}, "MHz"),
        ({"bandwidth_hz": 1e6}, "Oversample"),
        ({"bandwidth_hz": 0.9}, "give it in Hz"),
        ({"before": np.ones((2, 9))}, "does not continue"),
        ({"first_sample": -1}, "first_sample"),
        ({"snr_db": [1, 2]}, "one a realisation"),
        ({"channel": "TDL-A30000", "samples": np.ones((256, 1)), "sample_rate_hz": 1e10}, "limit is 1 GiB"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        phy.propagate(**{"channel": "EPA5", "samples": np.ones((1, 9)), "sample_rate_hz": 1e6, "seed": 1} | changes)
