"""What a real receiver does not know: its gain, phases, timing and frequency, and who else it hears."""

from dataclasses import KW_ONLY, astuple, dataclass, fields
from typing import NamedTuple

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import number, whole_number
from fastchan.phy.channels.antennas import MAX_ANTENNAS
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.streams import philox_key


def uniform_table(backend: Backend, key: int, first_slot: int, num_slots: int, limits: list[float]) -> Array:
    """[slot, column], uniform within plus and minus each column's limit."""
    out, draws = backend.xp.empty((num_slots, len(limits))), jobs.Draws(key=key, first_slot=first_slot, count=num_slots)
    backend.run(jobs.DrawImpairments(draws=draws, limits=backend.xp.asarray(limits), columns=len(limits), out=out))
    return out


class Drawn(NamedTuple):
    gain_db: Array  # [slot]
    timing_ns: Array  # [slot]; positive is late
    frequency_hz: Array  # [slot]
    phase_deg: Array  # [slot, rx]


@dataclass(frozen=True)
class Impairments:
    """What a real receiver does not know.

    The first four are drawn uniformly within plus and minus their value; 0 turns one off. Independent slots each draw
    their own, and a continuous trajectory draws once.

    Attributes:
        gain_db: A gain on signal and noise alike.
        phase_deg: A phase on each receive antenna.
        timing_ns: A timing error.
        frequency_hz: A frequency offset, which turns the phase from symbol to symbol. Leakage between subcarriers is
            not modelled.
        per_occasion: Whether a trajectory draws its gain, phases and timing anew for each SRS.
        other_users: How many share the comb, at cyclic shifts as far apart as they can be. Each has a channel of our
            user's kind, with fading, phases, timing and a frequency offset of its own.
        other_users_db: The mean power of each, over our user's.
        neighbor_db: The same for a user of another cell, who sends another sequence on our tones; None for none.
        spurs: How many tones hold a spur. The first is in the middle of the band.
        spur_db: The power of each, over our user's on one tone.
        skipped: The share of occasions in which our user sends nothing.
    """

    gain_db: float = 20.0
    phase_deg: float = 180.0
    timing_ns: float = 260.0
    frequency_hz: float = 200.0
    _: KW_ONLY
    per_occasion: bool = False
    other_users: int = 0
    other_users_db: float = 0.0
    neighbor_db: float | None = None
    spurs: int = 0
    spur_db: float = 10.0
    skipped: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "per_occasion", bool(self.per_occasion))
        ranges = {"gain_db": (0, 100), "phase_deg": (0, 180), "timing_ns": (0, 1e5), "frequency_hz": (0, 1e5)}
        levels = ["other_users_db", "spur_db", *["neighbor_db"] * (self.neighbor_db is not None)]
        for name, limits in (ranges | {"skipped": (0, 1)} | dict.fromkeys(levels, (-100, 100))).items():
            object.__setattr__(self, name, number(name, getattr(self, name), *limits))
        for name, most in ("other_users", 11), ("spurs", 64):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 0, most))
        if 0 < self.timing_ns < 0.01:
            raise ValueError(f"timing_ns is {self.timing_ns:g}, which looks like seconds: give nanoseconds")

    def __repr__(self) -> str:
        # Training checkpoints are matched by this text, and their independent slots do not depend on per_occasion.
        own = [(f.name, getattr(self, f.name), f) for f in fields(self) if f.name != "per_occasion"]
        return f"Impairments({', '.join(f'{n}={v!r}' for n, v, f in own if not f.kw_only or v != f.default)})"

    @property
    def is_crowded(self) -> bool:
        """Whether anything is added to our user's SRS, or taken from it."""
        return bool(self.other_users or self.spurs or self.skipped or self.neighbor_db is not None)

    def receiver_alone(self) -> "Impairments":
        """The same gain, phases, timing and frequency, with nothing that `is_crowded` counts."""
        return Impairments(
            self.gain_db, self.phase_deg, self.timing_ns, self.frequency_hz, per_occasion=self.per_occasion
        )

    def _table(self, backend: Backend, key: int, first_slot: int, num_slots: int, num_rx: int) -> Array:
        """A row per slot: gain (dB), timing (s), frequency (Hz), then each antenna's phase (turns)."""
        limits = [self.gain_db, self.timing_ns * 1e-9, self.frequency_hz] + [self.phase_deg / 360] * num_rx
        return uniform_table(backend, key, first_slot, num_slots, limits)

    def draw(self, num_slots: int, *, seed: int, num_rx: int = 2, first_slot: int = 0, stream: int | str = 0) -> Drawn:
        """The values that `phy.sound` applies with the same `num_slots`, `seed`, `num_rx`, `first_slot` and `stream`.

        A continuous trajectory uses slot 0's; with `per_occasion`, only slot 0's frequency offset.
        """
        sizes = whole_number("num_slots", num_slots, 0, 2**28), whole_number("num_rx", num_rx, 1, MAX_ANTENNAS)
        first_slot = whole_number("first_slot", first_slot, 0, MAX_SLOT)
        with backend_for() as backend:
            table = self._table(backend, philox_key(seed, stream), first_slot, *sizes)
        return Drawn(table[:, 0], table[:, 1] * 1e9, table[:, 2], table[:, 3:] * 360)


def is_impaired(impairments: Impairments | None) -> bool:
    return impairments is not None and any(astuple(impairments)[:4])


def checked_impairments(impairments: object) -> Impairments | None:
    if impairments is None or isinstance(impairments, Impairments):
        return impairments
    raise ValueError(f"impairments must be a phy.Impairments or None, not {impairments!r}")
