"""A Wiener predictor of the channel that is told its correlation over time, as a baseline."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector
from fastchan.link.model import Link
from fastchan.link.receiver import quality_db
from fastchan.link.trajectory import Trajectory
from fastchan.phy import Channel, frequency_response
from fastchan.phy.channels.kinds import AnyChannel
from fastchan.phy.channels.recorded import Recorded

TAPS = 16
_MEASURED_SLOTS = 20_000


@lru_cache(maxsize=8)
def _correlation(link: Link, channel: AnyChannel) -> tuple[Vector, NDArray[np.complex128]]:
    """Lags in slots, and the correlation at each: the classical one, or else that of a trajectory of its own."""
    lags = np.arange(4 * ((TAPS + 1) * link.srs.period_slots + link.delay_slots + 2)) / 4
    if isinstance(channel, Channel) and channel.taps.los_power_db is None and not channel.is_cdl:
        return lags, special.j0(2 * np.pi * channel.doppler_hz * link.srs.slot_duration_s * lags) + 0j
    from scipy import signal  # it is slow to load

    times_s = np.arange(4 * _MEASURED_SLOTS) * link.srs.slot_duration_s / 4
    times_s = times_s[times_s <= channel.duration_s] if isinstance(channel, Recorded) else times_s
    tones = link.band.frequencies_hz(link.simulated_srs)[:: -(-link.band.num_tones // 4)]
    h = frequency_response(
        channel, times_s, tones, seed=0, stream="tuning", num_rx=link.num_rx, num_tx=link.srs.num_ports
    )
    series = np.moveaxis(h, 3, -1).reshape(-1, len(times_s)) * signal.windows.tukey(len(times_s), 0.2)
    sums = signal.fftconvolve(series, series[:, ::-1].conj(), axes=1).sum(axis=0)[len(times_s) - 1 :]
    return lags, np.pad(sums, (0, len(lags)))[: len(lags)] / sums[0].real


def predicted_db(run: Trajectory) -> Vector:
    """[grant, option, order]: the effective SINR that the last 16 SRS predict."""
    link, heard, srs = run.link, run.heard, run.link.srs
    if srs.hops:
        raise ValueError("the policy wiener needs an SRS that does not hop")
    lags, correlation = _correlation(link, run.channel)

    def at(slots: NDArray[np.float64]) -> NDArray[np.complex128]:
        values = np.interp(abs(slots), lags, correlation)
        return np.where(slots < 0, values.conj(), values)

    rows, back = heard.latest.clip(0), srs.period_slots * np.arange(TAPS, dtype=float)
    # A running mean, since the future is not known.
    powers = heard.smooth(np.mean(heard.h.real**2 + heard.h.imag**2, axis=(0, 1, 3)) - heard.noise_left).clip(1e-30)
    noise_db = np.round(10 * np.log10(heard.noise_left / powers).clip(-50, 30) / 3)[rows] * 3
    ages = (
        run.slots
        - srs.offset_slots
        - srs.period_slots * rows
        + link.data_symbols / 28
        - (srs.symbols.mean() + 0.5) / 14
    )
    cases, which = np.unique(ages + 1j * noise_db, return_inverse=True)
    towards = at(cases.real[:, None] + back)
    among = at(back[:, None] - back).conj() + 10 ** (cases.imag[:, None, None] / 10) * np.eye(TAPS)
    weights = np.linalg.solve(among.conj(), towards[..., None])[..., 0]
    missed = (1 - np.vecdot(towards, weights).real).clip(0)[which] * powers[rows] * link.num_rx
    h = np.zeros((*heard.h.shape[:2], len(rows), heard.h.shape[3]), np.complex64)
    for tap, own in enumerate(weights[which].T.astype(np.complex64)):
        h += heard.h[:, :, (rows - tap).clip(0)] * own[:, None]
    return quality_db(
        link._receiver, h, run.grants, 10 ** (run.power_db / 10) / heard.noise[rows], run.spans, unknown=missed
    )
