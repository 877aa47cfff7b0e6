"""What a column measures, by the table in quantities.toml. RSRP and RSSI share a unit, and lie 15 to 30 dB apart."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from .headings import alias
from .names import ALIASES, QUANTITY_TABLE, TECHNOLOGY_TABLE, squash

# Each spelling's unit in the table, and the factor to it. Case is ignored, so bytes are known only as a word.
_UNITS = {
    f"{prefix}{ending}": ("kbit/s", factor * bits)
    for prefix, factor in {"": 1e-3, "k": 1.0, "m": 1e3, "g": 1e6}.items()
    for ending, bits in {"bps": 1, "bits": 1, "bitss": 1, "bitsec": 1, "bs": 1, "bytes": 8, "bytess": 8}.items()
}
_UNITS |= {
    f"{prefix}{ending}": ("ms", factor)
    for prefix, factor in {"": 1e3, "m": 1.0, "milli": 1.0, "u": 1e-3, "μ": 1e-3, "micro": 1e-3}.items()
    for ending in ("s", "sec", "secs", "second", "seconds")
}
_UNITS |= {"percent": ("%", 1.0), "pct": ("%", 1.0), "db": ("dB", 1.0), "dbm": ("dBm", 1.0)}
_LOWER_IS_BETTER = re.compile(r"loss|lost|error|jitter|delay|retrans|(?<![a-z])(bler|ber|fer)(?![a-z])", re.IGNORECASE)
_IN_BRACKETS = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]\s*", re.DOTALL)
_AT_THE_END = re.compile(
    r"(.*?)[\s_.-]*((?i:[kmg]bps|[kmg]bit/?s)|%|(?<=[\s_])(?i:[mu]?s(?:ec)?|bps|pct|percent))\s*", re.DOTALL
)


class Quantity(NamedTuple):
    name: str
    unit: str
    range: tuple[float, float] = (-1e15, 1e15)
    threshold: float | None = None
    better: str = "higher"
    scale: str = "linear"
    level: bool = False
    names: tuple[str, ...] = ()
    classes: tuple[float, ...] = ()


QUANTITIES = {
    name: Quantity(name, **fields | {key: tuple(fields[key]) for key in ("range", "names", "classes")})
    for name, fields in QUANTITY_TABLE.items()
}
DELIVERY = "chance of delivery"  # no log holds it
_BY_COLUMN = {term: quantity for quantity in QUANTITIES.values() for term in quantity.names}
_PHONE_LEVELS = {name: TECHNOLOGY_TABLE[name]["level"] for name in ("GSM", "UMTS", "LTE", "NR")}
_BY_UNIT = {"kbit/s": QUANTITIES["throughput"], "ms": QUANTITIES["latency"], "%": QUANTITIES["quality"]}


def split_unit(heading: str) -> tuple[str, str]:
    """A column's name without its unit, and the unit as it is written, or ""."""
    plain = unicodedata.normalize("NFKC", heading[:200])
    found = _IN_BRACKETS.fullmatch(plain) or _AT_THE_END.fullmatch(plain)
    return (found[1], found[2].strip()) if found else (heading, "")


def known_unit(spelling: str) -> tuple[str, float]:
    """The table's unit of that kind, and the factor to it; otherwise the spelling itself."""
    unit, factor = _UNITS.get("percent" if spelling == "%" else squash(spelling), (spelling, 1.0))
    return unit, factor * (8 if unit == "kbit/s" and re.fullmatch(r"[kKMG]?B(/s|ps)", spelling) else 1)


def unit_of_differences(unit: str) -> str:
    """Of errors, spreads and changes."""
    return unit.replace("dBm", "dB")


@lru_cache(maxsize=4096)
def quantity_in(heading: str) -> Quantity | None:
    """The quantity in the table that a column's name stands for."""
    return _BY_COLUMN.get(alias(heading)) or _BY_COLUMN.get(alias(split_unit(heading)[0]))


def quantity_called(name: str) -> Quantity:
    """One of the table's, or a named column, such as "Speed (km/h)".

    Rates and delays are skewed and can be 0, as a jitter is, so their roots are mapped.
    """
    if name in QUANTITIES:
        return QUANTITIES[name]
    unit = split_unit(name)[1]
    found = Quantity(name, unit, better="lower" if unit == "ms" or _LOWER_IS_BETTER.search(name) else "higher")
    return found._replace(range=(0, math.inf), scale="root") if unit in ("kbit/s", "ms") else found


def quantity_with_unit(unit: str) -> Quantity | None:
    return _BY_UNIT.get(known_unit(unit)[0])


def find_quantity(text: str, held: Iterable[str]) -> str | None:
    """The name among `held` that a user means by `text`."""
    known = quantity_in(text)
    for name in (held := list(held)):
        if squash(text) in (squash(name), squash(split_unit(name)[0])):
            return name
    return known.name if known and known.name in held else None


def is_delivery(text: str) -> bool:
    return squash(text) in ("delivery", squash(DELIVERY))


def quantity_of(heading: str, technology: str, is_own_level: bool = False) -> str:
    """Of a column of levels, such as "RSRP"; "" if the name does not say.

    `is_own_level` is for a tool that heads every level alike.
    """
    own, found = _PHONE_LEVELS.get(technology, ""), quantity_in(heading)
    # Phones put whichever level the technology has into their RSRP column.
    if (
        is_own_level
        or (alias(heading) in ALIASES["kinds"]["level"] and not found)
        or (own and found is QUANTITIES["RSRP"])
    ):
        return own
    return found.name if found else ""
