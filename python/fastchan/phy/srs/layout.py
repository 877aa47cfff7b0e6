"""The sounding reference signal's layout and values, by TS 38.211 6.4.1.4.

Throughout, "slots" count the slots that carry SRS: slot i is radio slot offset_slots + i * period_slots.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._checks import one_of, whole_number
from fastchan.phy.srs.sequences import base_sequence, gold, srs_tables

MAX_CARRIER_RB = 275
MAX_SLOT = 2**40
_SPACINGS_HZ = (15e3, 30e3, 60e3, 120e3)
_PERIODS = (1, 2, 4, 5, 8, 10, 16, 20, 32, 40, 64, 80, 160, 320, 640, 1280, 2560)
_CYCLIC_SHIFTS = {2: 8, 4: 12, 8: 6}
_FRAMES = 1024
_TICKS_PER_SECOND = 1_966_080_000


def _slot_numbers(slots: ArrayLike) -> NDArray[np.int64]:
    numbers = np.atleast_1d(slots)
    if numbers.ndim != 1 or (numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0)):
        raise ValueError(f"slots must be a list of whole numbers of at least 0, not {slots!r}")
    return numbers.astype(np.int64, copy=False)


@dataclass(frozen=True)
class SRS:
    """One NR sounding reference signal (TS 38.211 6.4.1.4).

    Attributes:
        num_rb: The resource blocks that a symbol sounds; 16 unless `c_srs` is given.
        comb: Every 2nd, 4th or 8th subcarrier is sounded.
        num_symbols: SRS symbols in a slot: 1, 2 or 4.
        num_ports: Transmit ports: 1, 2 or 4.
        spacing_hz: The subcarrier spacing: 15, 30, 60 or 120 kHz.
        period_slots: Radio slots from one SRS to the next.
        offset_slots: The radio slot of the first.
        start_symbol: The first SRS symbol's place in the slot; by default the symbols end it.
        repetition: How many symbols in a row sound the same subcarriers when it hops.
        comb_offset: The first sounded subcarrier within the comb.
        cyclic_shift: That of the first port.
        sequence_id: The identity that chooses the base sequence.
        hopping: Of the sequence: "neither", "group" or "sequence".
        c_srs: The row of the standard's bandwidth table, in place of `num_rb`.
        b_srs: Its column.
        b_hop: The SRS hops in frequency if this is below `b_srs`.
        n_rrc: The frequency-domain position.
        n_shift: The frequency-domain shift, in resource blocks.
        aperiodic: Whether hopping starts again in each slot.
        carrier_rb: The carrier's width in resource blocks; by default it ends with the sounding band.

    Raises:
        ValueError: The standard does not allow the combination.
    """

    num_rb: int = None  # type: ignore[assignment]
    comb: int = 2
    num_symbols: int = 2
    num_ports: int = 1
    spacing_hz: float = 15e3
    period_slots: int = 1
    _: KW_ONLY
    offset_slots: int = 0
    start_symbol: int | None = None
    repetition: int = 1
    comb_offset: int = 0
    cyclic_shift: int = 0
    sequence_id: int = 0
    hopping: str = "neither"
    c_srs: int | None = None
    b_srs: int = 0
    b_hop: int = 3
    n_rrc: int = 0
    n_shift: int = 0
    aperiodic: bool = False
    carrier_rb: int | None = None

    def __post_init__(self) -> None:
        def keep(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name, choices in [
            ("comb", _CYCLIC_SHIFTS),
            ("num_symbols", (1, 2, 4)),
            ("num_ports", (1, 2, 4)),
            ("period_slots", _PERIODS),
            ("repetition", [r for r in (1, 2, 4) if self.num_symbols in (r, 2 * r, 4 * r)]),
        ]:
            keep(name, int(one_of(name, getattr(self, name), choices)))
        keep("spacing_hz", float(one_of("spacing_hz", self.spacing_hz, _SPACINGS_HZ)))
        keep("aperiodic", bool(self.aperiodic))
        one_of("hopping", self.hopping, ("neither", "group", "sequence"))
        highest = {"offset_slots": self.period_slots - 1, "comb_offset": self.comb - 1, "sequence_id": 1023}
        highest |= {
            "cyclic_shift": _CYCLIC_SHIFTS[self.comb] - 1,
            "b_srs": 3,
            "b_hop": 3,
            "n_rrc": 67,
            "n_shift": 268,
        }
        optional = {"start_symbol": 14 - self.num_symbols, "c_srs": 63, "carrier_rb": MAX_CARRIER_RB}
        highest |= {name: high for name, high in optional.items() if getattr(self, name) is not None}
        for name, high in highest.items():
            keep(name, whole_number(name, getattr(self, name), 0, high))

        widths = [row[2 * self.b_srs] for row in srs_tables()["bandwidth"]]
        if self.c_srs is None:
            keep(
                "num_rb",
                int(one_of("num_rb", 16 if self.num_rb is None else self.num_rb, sorted(set(widths)))),
            )
        elif self.num_rb in (None, widths[self.c_srs]):
            keep("num_rb", widths[self.c_srs])
        else:
            raise ValueError(
                f"c_srs={self.c_srs}, b_srs={self.b_srs} sounds {widths[self.c_srs]} RB, not {self.num_rb}"
            )
        end = self.n_shift + self._tree[0][0]
        carrier = MAX_CARRIER_RB if self.carrier_rb is None else self.carrier_rb
        if end > carrier:
            raise ValueError(
                f"the sounding band ends at RB {end}, outside a carrier of {carrier} RB: lower n_shift or the width"
            )

    @property
    def _tree(self) -> list[tuple[int, int]]:
        """(m_SRS,b, N_b) for b = 0 to b_srs."""
        rows = srs_tables()["bandwidth"]
        row = next(r for r in rows if r[2 * self.b_srs] == self.num_rb) if self.c_srs is None else rows[self.c_srs]
        return [(row[2 * b], row[2 * b + 1]) for b in range(self.b_srs + 1)]

    @property
    def num_subcarriers(self) -> int:
        """Sounded subcarriers of one port in one symbol."""
        return 12 * self.num_rb // self.comb

    @property
    def num_cyclic_shifts(self) -> int:
        return _CYCLIC_SHIFTS[self.comb]

    @property
    def carrier_subcarriers(self) -> int:
        return 12 * (self.carrier_rb or self.n_shift + self._tree[0][0])

    @property
    def symbols(self) -> NDArray[np.int64]:
        """The symbols' places in the slot."""
        first = 14 - self.num_symbols if self.start_symbol is None else self.start_symbol
        return np.arange(first, first + self.num_symbols)

    @property
    def slot_duration_s(self) -> float:
        """The mean length of a radio slot."""
        return 15 / self.spacing_hz

    @property
    def period_s(self) -> float:
        return self.period_slots * self.slot_duration_s

    @property
    def offsets_hz(self) -> NDArray[np.float64]:
        """Each sounded subcarrier's distance from the first."""
        return self.comb * self.spacing_hz * np.arange(self.num_subcarriers, dtype=float)

    @property
    def symbols_together(self) -> int:
        """How many symbols in a row sound the same subcarriers."""
        return self.repetition if self.hops else self.num_symbols

    @cached_property
    def hops(self) -> bool:
        """Whether the sounded subcarriers change from symbol to symbol or slot to slot."""
        return any(branches > 1 for _, branches in self._tree[self.b_hop + 1 :])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _radio_slots(self, slots: ArrayLike) -> NDArray[np.int64]:
        return self.offset_slots + self.period_slots * _slot_numbers(slots)[:, None]

    def times_s(self, slots: ArrayLike) -> NDArray[np.float64]:
        """When the useful part of each symbol of `slots` starts, [slot, symbol], with the real prefixes (5.3.1)."""
        scale = int(self.spacing_hz / 15e3)
        symbol = 14 * self._radio_slots(slots) + self.symbols
        # The first symbol of every half subframe has a longer prefix.
        ticks = symbol * ((131072 + 9216) / scale) + (symbol // (7 * scale)) * 1024.0 + (1024 + 9216 / scale)
        return ticks / _TICKS_PER_SECOND

    def port_layout(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each port's comb offset, and its cyclic shift in turns per sounded subcarrier."""
        port, most = np.arange(self.num_ports), _CYCLIC_SHIFTS[self.comb]
        paired = self.num_ports == 4 and self.comb == 8
        shifts = self.cyclic_shift + (3 * (port // 2) if paired else most * port // self.num_ports)
        two_combs = paired or (self.num_ports == 4 and self.cyclic_shift >= most // 2)
        return (self.comb_offset + two_combs * (port % 2) * self.comb // 2) % self.comb, shifts % most / most

    def first_subcarriers(self, slots: ArrayLike) -> NDArray[np.int64]:
        """The lowest subcarrier sounded in `slots`, [slot, port, symbol], counted from the carrier's edge."""
        per_slot = 0 if self.aperiodic else self.num_symbols // self.repetition
        # The counter restarts with the frame number (6.4.1.4.3).
        cycle = _FRAMES * int(self.spacing_hz / 1500) // self.period_slots
        t = _slot_numbers(slots)[:, None] % cycle * per_slot + np.arange(self.num_symbols) // self.repetition
        first, below = np.full(t.shape, 12 * self.n_shift), 1
        for b, (m, n) in enumerate(self._tree):
            hop: Any = 0
            if b > self.b_hop:
                w = t % (below * n)
                hop = n // 2 * (t // below) if n % 2 else n // 2 * (w // below) + w // (2 * below)
                below *= n
            first += 12 * m * ((4 * self.n_rrc // m + hop) % n)
        return first[:, None, :] + self.port_layout()[0][:, None]

    def subcarriers(self, slots: ArrayLike) -> NDArray[np.int64]:
        """Every subcarrier sounded in `slots`, [slot, port, symbol, subcarrier]."""
        return self.first_subcarriers(slots)[..., None] + self.comb * np.arange(self.num_subcarriers)

    def frequencies_hz(self, slots: ArrayLike) -> NDArray[np.float64]:
        """The `subcarriers` of `slots`, from the carrier's centre."""
        return (self.subcarriers(slots) - self.carrier_subcarriers // 2).astype(float) * self.spacing_hz

    def pilots(self, slots: ArrayLike) -> NDArray[np.complex64]:
        """The values sent in `slots`, [slot, port, symbol, subcarrier], with unit modulus."""
        length, per_frame = self.num_subcarriers, int(self.spacing_hz / 1500)
        s = 14 * (self._radio_slots(slots) % per_frame) + self.symbols
        u, v = np.full(s.shape, self.sequence_id), np.zeros(s.shape, int)
        if self.hopping == "group":
            u += (gold(self.sequence_id, 8 * 14 * per_frame).reshape(-1, 8) @ (1 << np.arange(8)))[s]
        elif self.hopping == "sequence" and length >= 72:
            v = gold(self.sequence_id, 14 * per_frame)[s]
        used, which = np.unique(2 * (u % 30) + v, return_inverse=True)
        bases = np.array([base_sequence(length, *divmod(int(uv), 2)) for uv in used]).reshape(-1, 1, length)
        table = bases * np.exp(2j * np.pi * np.outer(self.port_layout()[1], np.arange(length)))
        return table.astype(np.complex64)[which.reshape(s.shape)].transpose(0, 2, 1, 3)


def checked_srs(srs: Any) -> SRS:
    if not isinstance(srs, SRS):
        raise ValueError(f"srs must be a phy.SRS, not {srs!r}")
    return srs
