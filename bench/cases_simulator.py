"""Per-sample parameters, CDL, large arrays and waveforms beside Sionna; the dataset and the environment.

Each case finds Sionna's best batch size, and first checks that both sides make the same channel.
"""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from case import OURS, Case, Contenders
from cases_phy import CARRIER_HZ, sionna_tdl
from fastchan import link, phy

WAVELENGTH_M = 299_792_458 / CARRIER_HZ
SYMBOL_RATE_HZ, SAMPLE_RATE_HZ = 14e3, 30.72e6
GRID = np.arange(14) / SYMBOL_RATE_HZ, (np.arange(72) - 36) * 15e3
DOPPLERS_HZ, SPREADS_NS, SNRS_DB = (0, 300), (30, 1000), (0, 30)


def cdl(profile: str, rx_array: phy.PanelArray, tx_array: phy.PanelArray, **options) -> phy.Channel:
    options = {"doppler_hz": 70, "delay_spread_ns": 300, "travel_deg": 30} | options
    return phy.Channel(profile, rx_array=rx_array, tx_array=tx_array, **options)


SMALL = cdl("CDL-B", phy.PanelArray(1, 2), phy.PanelArray())
MEDIUM = cdl("CDL-B", phy.PanelArray(1, 4, "cross", "38.901"), phy.PanelArray(1, 1, "VH"))
MASSIVE = cdl("CDL-C", phy.PanelArray(4, 8, "cross", "38.901"), phy.PanelArray(1, 2, "VH"))
LARGEST = cdl("CDL-C", phy.PanelArray(8, 16, "cross", "38.901"), phy.PanelArray(1, 2, "VH"))


def sionna_panel(array: phy.PanelArray):
    from sionna.phy.channel import tr38901

    kind, pattern = "single" if array.num_slants == 1 else "dual", array.pattern.replace("isotropic", "omni")
    spacings = *(array.panel_spacing or (None, None)), *array.spacing
    return tr38901.PanelArray(
        array.rows, array.columns, kind, array.polarization, pattern, CARRIER_HZ, *array.panels, *spacings
    )


def sionna_cdl(channel: phy.Channel):
    """The same model, for a channel with both arrays and a direction of travel."""
    import torch
    from sionna.phy.channel import tr38901

    arrays = (channel.tx_array, channel.rx_array)[:: 1 if channel.direction == "uplink" else -1]
    turned = [array.orientation_deg and torch.tensor(array.orientation_deg).deg2rad() for array in arrays]
    azimuth, zenith = np.radians(channel.travel_deg)
    heading = [np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)]
    velocity = torch.tensor(heading, dtype=torch.float32) * channel.doppler_hz * WAVELENGTH_M
    spread_s = channel.delay_spread_ns * 1e-9
    return tr38901.CDL(
        channel.profile[-1], spread_s, CARRIER_HZ, *map(sionna_panel, arrays), channel.direction, *turned, velocity
    )


def _moments(h: np.ndarray) -> np.ndarray:
    """[realisation, moment]: the power, and the correlation of each axis's first element with its last."""
    pairs = [(h, h)] + [(h.take(0, axis), h.take(-1, axis)) for axis in range(1, h.ndim)]
    return np.column_stack([(a * b.conj()).reshape(len(h), -1).mean(axis=1) for a, b in pairs])


def beside_sionna(ours: Callable, theirs: Callable, count: int, checked: int) -> Contenders:
    """Both take a number of realisations; `checked` of them must agree within five standard errors."""
    batches = [size for size in (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096) if count % size == 0]
    times: dict[int, float] = {}
    for size in batches:
        times[size] = min(timeit.repeat(partial(theirs, size), number=1, repeat=3)) / size
        if times[size] > 2 * min(times.values()) or times[size] * size > 0.3:
            break
    batch = min(times, key=times.get)
    own = _moments(np.asarray(ours(checked)))
    other = np.concatenate([_moments(np.asarray(theirs(batch))) for _ in range(-(-checked // batch))])
    error = np.sqrt(own.var(axis=0) / len(own) + other.var(axis=0) / len(other))
    assert (abs(own.mean(axis=0) - other.mean(axis=0)) < 5 * error).all(), "the two channels differ"
    return {OURS: partial(ours, count), "Sionna": lambda: [theirs(batch) is None for _ in range(count // batch)]}


def on_grid(gains, delays, frequencies_hz: np.ndarray | None):
    """Sionna's output as fastchan's: [realisation, rx, tx, time, frequency], or taps without frequencies."""
    import torch
    from sionna.phy.channel import cir_to_ofdm_channel

    if frequencies_hz is None:
        return gains[:, 0, :, 0].transpose(-1, -2)
    return cir_to_ofdm_channel(torch.as_tensor(frequencies_hz, dtype=torch.float32), gains, delays)[:, 0, :, 0]


def varied(function: str, count: int) -> Contenders:
    """TDL-C on 1 x 2 antennas, with a Doppler, delay spread and SNR for each sample."""
    import torch
    from sionna.phy.channel import AWGN

    srs, rng, awgn = phy.SRS(), np.random.default_rng(0), AWGN()
    tdl = sionna_tdl("C", 1, DOPPLERS_HZ[1], 1, 2, min_speed=0)
    steps, tones = {"sound": (2, srs.frequencies_hz(0)[0, 0, 0]), "tap_gains": (14, None)}.get(function, (14, GRID[1]))

    def ours(size: int):
        doppler, spread, snr = (rng.uniform(*ends, size) for ends in (DOPPLERS_HZ, SPREADS_NS, SNRS_DB))
        options = {"seed": 7, "num_rx": 2, "doppler_hz": doppler, "delay_spread_ns": spread}
        if function == "sound":
            return phy.sound("TDL-C", srs, size, snr, **options)
        if function == "tap_gains":
            return phy.tap_gains("TDL-C", GRID[0], return_delays=True, **options)[0]
        return phy.frequency_response("TDL-C", *GRID, snr_db=snr, **options)

    def theirs(size: int):
        gains, delays = tdl(size, steps, SYMBOL_RATE_HZ)
        h = on_grid(gains, delays * torch.empty(size, 1, 1, 1).uniform_(*SPREADS_NS), tones)
        return h if tones is None else awgn(h, 10 ** (torch.empty(size).uniform_(*SNRS_DB) / -10))

    return beside_sionna(ours, theirs, count, 1024)


def fixed(channel: phy.Channel, count: int, taps_only: bool = False, num_rx=None, num_tx=None) -> Contenders:
    import torch

    if channel.is_cdl:
        model = sionna_cdl(channel)
    else:
        sides = [torch.tensor(side, dtype=torch.complex64) for side in channel.side_correlations(num_tx, num_rx)]
        # Sionna's roots need matrices that are clearly positive.
        tx, rx = ((side + 1e-4 * torch.eye(len(side))) / (1 + 1e-4) for side in sides)
        model = sionna_tdl("C", 300, 70, num_tx, num_rx, tx_corr_mat=tx, rx_corr_mat=rx)

    def ours(size: int):
        options = {"seed": 7, "num_realizations": size, "num_rx": num_rx, "num_tx": num_tx}
        if taps_only:
            return phy.tap_gains(channel, GRID[0], **options)
        return phy.frequency_response(channel, *GRID, **options)

    def theirs(size: int):
        return on_grid(*model(size, len(GRID[0]), SYMBOL_RATE_HZ), None if taps_only else GRID[1])

    return beside_sionna(ours, theirs, count, max(32, min(count, 256)))


def waveform(num_samples: int, with_sionna: bool = True) -> Contenders:
    """TDL-C at 300 ns and 70 Hz, 2 x 2, with noise. Half of the band is filled."""
    rng = np.random.default_rng(0)
    spectrum = np.exp(2j * np.pi * rng.random((2, num_samples))) * (abs(np.fft.fftfreq(num_samples)) < 0.25)
    samples = np.fft.ifft(spectrum, norm="ortho").astype(np.complex64)
    ours = partial(phy.propagate, "TDL-C300-70", samples, SAMPLE_RATE_HZ, seed=7)
    if not with_sionna:
        return {OURS: partial(ours, snr_db=20)}
    import torch
    from sionna.phy.channel import TimeChannel

    x, model = torch.from_numpy(samples)[None, None], phy.SionnaModel("TDL-C300-70", seed=7, num_rx=2, num_tx=2)
    # On the same realisation. Sionna's output is six samples late, and its bare sinc is good to about -30 dB.
    same = TimeChannel(model, SAMPLE_RATE_HZ, num_samples)(x)[0, 0, :, 6 : 6 + num_samples].numpy()
    assert np.linalg.norm(same - ours(stream=model.stream)) < 0.05 * np.linalg.norm(same), "the two waveforms differ"
    tdl = sionna_tdl("C", 300, 70, 2, 2)
    contenders = {
        OURS: partial(ours, snr_db=20),
        "Sionna": partial(TimeChannel(tdl, SAMPLE_RATE_HZ, num_samples), x, 0.01),
    }
    if num_samples > 1024:  # faster, but each piece is another realisation
        short = TimeChannel(tdl, SAMPLE_RATE_HZ, 1024)
        contenders["Sionna in broken pieces"] = lambda: [short(piece, 0.01) for piece in x.split(1024, dim=-1)]
    return contenders


def second_in_pieces() -> Contenders:
    piece = np.ones((2, 307_200), np.complex64)
    stream = partial(phy.propagate_pieces, "TDL-C300-70", [piece] * 100, SAMPLE_RATE_HZ, seed=7, snr_db=20)
    return {OURS: lambda: sum(y.shape[1] for y in stream())}


def batches(size: int) -> Contenders:
    ranges = {"snr_db": SNRS_DB, "doppler_hz": DOPPLERS_HZ, "delay_spread_ns": SPREADS_NS}
    return {OURS: partial(next, iter(phy.Batches("TDL-C", *GRID, seed=7, num_rx=2, batch_size=size, **ranges)))}


def environment(episodes: int, num_slots: int) -> Contenders:
    """Resets included, through the wrappers of `gymnasium.make`, with a rule that reads the observation."""
    import gymnasium

    env = gymnasium.make(f"{link.Environment.__module__}:fastchan/LinkAdaptation-v0", num_slots=num_slots)

    def play() -> None:
        for episode in range(episodes):
            observation, over = env.reset(seed=episode)[0], False
            while not over:
                observation, _, _, over, _ = env.step(min(max(int(observation[2]) + 2, 0), 28))

    return {OURS: play}


CORRELATED = phy.Channel.parse("TDL-C300-70-medium")
CASES = [
    Case("varied sound, 8,192 slots", partial(varied, "sound", 8192)),
    Case("varied sound, 32 slots", partial(varied, "sound", 32)),
    Case("varied tap_gains, 2,048 x 14 times", partial(varied, "tap_gains", 2048)),
    Case("varied tap_gains, 32 x 14 times", partial(varied, "tap_gains", 32)),
    Case("varied frequency_response, 2,048 grids", partial(varied, "frequency_response", 2048)),
    Case("varied frequency_response, 32 grids", partial(varied, "frequency_response", 32)),
    Case("CDL-B, one grid, 2 x 1", partial(fixed, SMALL, 1)),
    Case("CDL-B, 1,024 grids, 2 x 1", partial(fixed, SMALL, 1024)),
    Case("CDL-B, 256 grids, 8 x 2", partial(fixed, MEDIUM, 256)),
    Case("CDL-B, 256 x 14 times of taps, 8 x 2", partial(fixed, MEDIUM, 256, True)),
    Case("CDL-C, 16 grids, 64 x 4", partial(fixed, MASSIVE, 16)),
    Case("CDL-C, 16 x 14 times of taps, 64 x 4", partial(fixed, MASSIVE, 16, True)),
    Case("CDL-C, 4 grids, 256 x 4", partial(fixed, LARGEST, 4)),
    Case("correlated TDL, 256 grids, 8 x 2", partial(fixed, CORRELATED, 256, num_rx=8, num_tx=2)),
    Case("correlated TDL, 4 grids, 256 x 4", partial(fixed, CORRELATED, 4, num_rx=256, num_tx=4)),
    Case("propagate 1,024 samples, 2 x 2", partial(waveform, 1024)),
    Case("propagate 1 ms, 2 x 2", partial(waveform, 30_720)),
    Case("propagate 100 ms, 2 x 2", partial(waveform, 3_072_000, False)),
    Case("propagate_pieces, 1 s in pieces of 10 ms", second_in_pieces),
    Case("Batches, 32 examples", partial(batches, 32)),
    Case("Batches, 1,024 examples", partial(batches, 1024)),
    Case("Environment, 50,000 steps in episodes of 2,000", partial(environment, 25, 2000)),
    Case("Environment, 50,000 steps in episodes of 200", partial(environment, 250, 200)),
]
