"""SRS synthesis beside Sionna, and beside the least that torch could do for it."""

from functools import partial

import numpy as np

from case import OURS, Case, Contenders
from fastchan import phy

CARRIER_HZ = 3.5e9
_CHECKED_LINKS, _CHECKED_TONES = 10_000, 96


def sionna_tdl(model: str, delay_spread_ns: float, doppler_hz: float, num_tx: int = 1, num_rx: int = 1, **options):
    from sionna.phy.channel.tr38901 import TDL

    speed = doppler_hz * 299_792_458 / CARRIER_HZ
    return TDL(
        model,
        delay_spread_ns * 1e-9,
        CARRIER_HZ,
        num_tx_ant=num_tx,
        num_rx_ant=num_rx,
        **{"min_speed": speed, "max_speed": speed} | options,
    )


def torch_floor(srs: phy.SRS, num_slots: int, num_rx: int, device: str = "cpu"):
    """Draws taps and noise and multiplies by a ready steering matrix: no Doppler, correlation or profile."""
    import torch

    rows, options = (
        num_slots * num_rx * srs.num_ports * srs.num_symbols,
        {"dtype": torch.complex64, "device": device},
    )
    steering = torch.randn(12, srs.num_subcarriers, **options)
    return lambda: torch.randn(rows, srs.num_subcarriers, **options).addmm_(
        torch.randn(rows, 12, **options), steering, beta=0.3
    )


def over_frequency(y: np.ndarray) -> np.ndarray:
    """Of [..., tone]: the correlation over frequency, near and far."""
    y = np.asarray(y).reshape(-1, y.shape[-1])
    y = y / np.sqrt(np.mean(abs(y) ** 2))
    return np.array([abs(np.mean(y[:, lag:] * y[:, :-lag].conj())) for lag in (1, y.shape[1] // 4)])


def sounding(srs: phy.SRS, num_slots: int, num_rx: int, batch: int, **options) -> Contenders:
    """Sionna's calls take about `batch` slots, half as many or twice as many."""
    import torch
    from sionna.phy.channel import AWGN, cir_to_ofdm_channel

    tdl, awgn = sionna_tdl("C300", 300, 70, srs.num_ports, num_rx), AWGN()
    frequencies = torch.tensor(np.arange(srs.num_subcarriers) * srs.comb * srs.spacing_hz, dtype=torch.float32)

    def with_sionna(calls: int, realizations: int, times: int) -> None:
        for _ in range(calls):
            awgn(cir_to_ofdm_channel(frequencies, *tdl(realizations, times, 14e3)), 0.1)

    checked, tones = _CHECKED_LINKS // (num_rx * srs.num_ports), slice(_CHECKED_TONES)
    theirs = awgn(cir_to_ofdm_channel(frequencies[tones], *tdl(checked, 1, 14e3)), 0.1)
    own = phy.sound("TDLC300-70", srs, checked, 10, 7, num_rx=num_rx)[..., tones]
    assert np.allclose(over_frequency(own), over_frequency(theirs), atol=0.05), "the two channels differ"
    assert np.isclose(np.mean(abs(own) ** 2), theirs.abs().square().mean().item(), rtol=0.05), "their powers differ"
    ours = {OURS: lambda: phy.sound("TDLC300-70", srs, num_slots, 10, 7, num_rx=num_rx, **options)}
    if options.get("continuous"):
        # Sionna needs one call for one trajectory. It is faster in batches, which do not join up.
        return ours | {
            "Sionna": partial(with_sionna, 1, 1, num_slots * srs.num_symbols),
            "Sionna in broken pieces": partial(with_sionna, num_slots // batch, 1, batch * srs.num_symbols),
        }
    sizes = {size for size in (batch // 2, batch, 2 * batch) if size and num_slots % size == 0}
    ways = {f"Sionna/{size}": partial(with_sionna, num_slots // size, size, srs.num_symbols) for size in sizes}
    return ours | ways | {"torch": torch_floor(srs, num_slots, num_rx)}


SRS, WIDE = phy.SRS(), phy.SRS(272, num_ports=4)
CASES = [
    Case("sound 15,500 slots, 16 RB, 1 x 2", partial(sounding, SRS, 15_500, 2, 500)),
    Case("sound 15,500 slots, continuous", partial(sounding, SRS, 15_500, 2, 500, continuous=True)),
    Case("sound 15,500 slots, impaired", partial(sounding, SRS, 15_500, 2, 500, impairments=phy.Impairments())),
    Case("sound 60 slots, 272 RB, 4 x 8", partial(sounding, WIDE, 60, 8, 2)),
    Case("sound 50,000 slots, 4 RB, comb 8, 1 x 1", partial(sounding, phy.SRS(4, 8, 1), 50_000, 1, 5000)),
    Case("sound one slot", partial(sounding, SRS, 1, 2, 1)),
]
