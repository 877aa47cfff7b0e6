"""MI-to-MCS tables, calibrated by simulation for one channel type."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from fastchan._arrays import Vector
from fastchan._checks import one_of
from fastchan._files import PathLike, replacing
from fastchan._progress import tracked
from fastchan._threads import side_by_side
from fastchan.link.information import information_bits
from fastchan.link.model import Link, checked_link
from fastchan.link.observations import LONG_TERM_S, REPORTS
from fastchan.link.trajectory import Trajectory
from fastchan.phy.channels.channel import Channel, as_channel

_SNRS_DB = np.arange(-20.0, 42.0)
_FADES = 40  # Doppler cycles at each SNR
_SLOTS_SCORED = 800  # at each SNR
_NEAR_DB = 5.0


def highest(allowed: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The last MCS allowed in each row; MCS 0 where none is."""
    return (allowed.shape[1] - 1 - allowed[:, ::-1].argmax(axis=1)) * allowed.any(axis=1)


@dataclass(frozen=True, eq=False)
class MCSTable:
    """From a report of mutual information (MI) to the MCS, for one channel type. Make one with `calibrate`.

    Attributes:
        link: The link that it holds for.
        channel: The channel type.
        report: The kind of report.
        thresholds_db: The least report [mcs] at which each MCS meets the BLER target, as the SNR that has that MI.
        spreads_db: How gradually [mcs] the BLER falls around each threshold.
    """

    link: Link
    channel: Channel
    report: str
    thresholds_db: Vector
    spreads_db: Vector

    def choose(self, report_db: Any) -> NDArray[np.int64]:
        """The MCS [slot] for `report_db` [slot] or [slot, order]. Below every threshold it is MCS 0."""
        return highest(self._margins_db(report_db) >= 0)

    def bler(self, report_db: Any) -> Vector:
        """The approximate BLER [slot, mcs] for `report_db` [slot]."""
        return special.ndtr(special.ndtri(self.link.bler_target) - self._margins_db(report_db) / self.spreads_db)

    def _margins_db(self, report_db: Any) -> Vector:
        """[slot, mcs]: how far each report is above each threshold."""
        reports, order = np.atleast_1d(report_db), self.link.schemes.order
        return (reports[:, None] if reports.ndim == 1 else reports.take(order, axis=1)) - self.thresholds_db

    def to_frame(self) -> pd.DataFrame:
        """MI is in bits a symbol: Shannon's for the wideband reports, and the MCS's constellation's per subcarrier."""
        schemes, bits = self.link.schemes, np.log2(1 + 10 ** (self.thresholds_db / 10))
        if self.report == "per-subcarrier":
            bits = np.array(
                [information_bits(*pair) for pair in zip(self.thresholds_db, schemes.qm.tolist(), strict=True)]
            )
        columns = {"qm": schemes.qm, "code_rate": schemes.rate, "tbs_bits": schemes.bits}
        columns |= {"min_mi_bits": bits, "min_snr_db": self.thresholds_db}
        return pd.DataFrame(
            {"channel": self.channel.name, "report": self.report, "mcs": range(len(bits))} | columns
        ).round(4)

    def to_csv(self, path: PathLike) -> None:
        """Write `to_frame` to `path`."""
        with replacing(path) as temporary:
            self.to_frame().to_csv(temporary, index=False)


@lru_cache(maxsize=64)
def _calibrate(channel: Channel, link: Link, kind: str) -> MCSTable:
    slot_s, schemes, rng = link.srs.slot_duration_s, link.schemes, np.random.default_rng(0)
    skipped = round(LONG_TERM_S / slot_s) + link.delay_slots + link.srs.period_slots
    seconds = 0.5 if channel.is_awgn else float(np.clip(_FADES / max(channel.doppler_hz, 1e-9), 1, 8))
    # Fewer slots fit in the budget on a wide band, whose averaging makes the outcome surer too.
    length = max(
        _SLOTS_SCORED,
        min(round(seconds / slot_s), 2**21 * link.srs.period_slots // link.srs.num_subcarriers // link.num_rx),
    )
    scored = {snr: skipped + np.sort(rng.choice(length, _SLOTS_SCORED, replace=False)) for snr in _SNRS_DB.tolist()}

    def sample(snr_db: float) -> tuple[Vector, Vector]:
        # Evaluation uses other streams, whatever its seed.
        run = Trajectory(link, channel, np.full(skipped + length, snr_db), 0, f"calibration/{snr_db}")
        heard, slots = run.heard, scored[snr_db]
        return run.quality_db(slots)[:, 0], heard.report(kind)[heard.latest[slots]]

    samples = zip(tracked(list(scored), f"Calibrating {channel}"), side_by_side(sample, scored), strict=True)
    effective, reports = zip(*(own for _, own in samples), strict=True)

    # The report that each slot would have needed: its own, plus how far its SNR fell short.
    shortfall = schemes.needed_db(rng.random(len(_SNRS_DB) * _SLOTS_SCORED)) - np.vstack(effective)[:, schemes.order]
    report, rows = np.vstack(reports)[:, schemes.order], []
    for own, needed, guess in zip(report.T.copy(), (report + shortfall).T.copy(), schemes.middle_db, strict=True):
        for _ in range(3):
            # Among the reports near the guess, with their trend removed.
            near = (distance := abs(own - guess)) <= distance.min() + _NEAR_DB
            offsets, centered = own[near] - guess, own[near] - own[near].mean()
            slope = float(np.clip(centered @ needed[near] / (centered @ centered + 1e-9), -1.5, 0.5))
            middle, high = np.quantile(needed[near] - slope * offsets, [0.5, 1 - link.bler_target])
            middle, guess = guess + (np.array([middle, high]) - guess) / (1 - slope)
        rows.append((guess, max((guess - middle) / max(-special.ndtri(link.bler_target), 0.1), 0.1)))
    return MCSTable(link, channel, kind, *np.transpose(rows))


def calibrate(channel: Channel | str, link: Link | None = None, report: str = "long-term") -> MCSTable:
    """Find a channel's MI-to-MCS table, by simulation from -20 to 41 dB.

    Args:
        channel: A channel or its name.
        link: The link; by default `link.Link()`.
        report: What a table is looked up by: "long-term" (wideband MI over half a second), or the last SRS's "wideband"
            or "per-subcarrier" MI.

    Returns:
        The table.

    Raises:
        ValueError: The channel or the report is unknown.
    """
    one_of("report", report, REPORTS)
    link = checked_link(link)
    if link.srs.num_ports > 1 or link.allocation_rb or link.srs.hops:
        raise ValueError(
            "tables are for one port on the whole band, with no hopping: take the policy olla or predictive"
        )
    # Tables are for first transmissions and the channel alone, so links that differ in all else share them.
    plain = Link(link.srs, link.num_rx, link.delay_ms, link.mcs_table, link.bler_target, impairments=link.impairments)
    return replace(_calibrate(as_channel(channel), plain, report), link=link)
