"""A contract's targets, such as "rsrp >= -100 and sinr > 0 in 95%"."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastchan._arrays import Mask, Vector
from fastchan.maps.logs.headings import read_heading
from fastchan.maps.logs.quantities import find_quantity, known_unit, split_unit

MEASURES = ("distance", "samples", "area")
LEVEL = "level"  # stands for a network's own level, whatever that measures
USUAL_SHARE = 0.95

_SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_SPELLINGS = str.maketrans({"≥": ">=", "≤": "<=", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_AND = re.compile(r" and |&&?", re.IGNORECASE)
_PART = re.compile(
    rf"(?P<name>[^<>=]+?) ?(?P<sign>[<>]=?) ?(?P<limit>{_NUMBER}) ?(?P<unit>[^\W\d][\w/]*|%)??"
    rf"(?: (?:in|on|for|over|at)(?: at least)? (?P<share>{_NUMBER}) ?%(?: of (?:the )?(?P<by>{'|'.join(MEASURES)}))?)?",
    re.IGNORECASE,
)
_LONGEST = 1000


class Condition(NamedTuple):
    quantity: str
    sign: str
    limit: float
    unit: str

    def __str__(self) -> str:
        return f"{self.quantity} {self.sign} {self.limit:.10g} {self.unit}".strip()

    def holds(self, values: Vector) -> Mask:
        """Never without service. Records keep some quantities in float32, where 0.1 must still equal 0.1."""
        return _SIGNS[self.sign](values.astype(np.float32), np.float32(self.limit)) & (values > -np.inf)


class Target(NamedTuple):
    conditions: tuple[Condition, ...]  # a row must meet them all
    share: float
    by: str

    @property
    def wording(self) -> str:
        return " and ".join(map(str, self.conditions))


def _check_name(asked: str, name: str, technology: str) -> None:
    """A column may be headed "mean RSRP". In a target, such words would change the meaning."""
    if (stem := split_unit(asked)[0]).casefold() in (LEVEL, split_unit(name)[0].casefold()):
        return
    heading = read_heading(stem)
    if heading.term and (not heading.is_plain or heading.is_neighbor or heading.number is not None):
        raise ValueError(
            f"cannot check {asked!r}: a target is on the share of the server's readings that pass a limit, "
            'as in "rsrp >= -100 in 95%". For a median, give 50%'
        )
    if technology and heading.technology not in ("", technology):
        raise ValueError(f"the target names {asked!r}, and the network is {technology}: choose its technology")


def _condition(found: Mapping[str, Any], units: Mapping[str, str], technology: str) -> Condition:
    asked = found["name"].strip()
    name = next(iter(units)) if asked.casefold() == LEVEL else find_quantity(asked, units)
    if name is None:
        raise ValueError(f"the target names {asked!r}, which this network's rows lack; there are: {', '.join(units)}")
    _check_name(asked, name, technology)
    unit, factor = known_unit(given := found["unit"] or split_unit(asked)[1] or units[name])
    if unit.casefold() != units[name].casefold():
        raise ValueError(f"the target gives {name} in {given}, and it is measured in {units[name] or 'no unit'}")
    if not abs(limit := float(found["limit"]) * factor) < 1e30:
        raise ValueError(f"the target's limit for {name} is too large: {found['limit']}")
    return Condition(name, found["sign"], limit, units[name])


def parse_targets(texts: str | Iterable[str], units: Mapping[str, str], by: str, technology: str = "") -> list[Target]:
    """`units` has the quantities that there are, the level first. Each share that a text gives ends a target."""
    targets: list[Target] = []
    for text in [texts] if isinstance(texts, str) else texts:
        parts, conditions = _AND.split(" ".join(str(text).translate(_SPELLINGS).split())), []
        for number, part in enumerate(parts, 1):
            if len(part) > _LONGEST or not (found := _PART.fullmatch(part.strip())):
                raise ValueError(
                    f"cannot read the target {str(text)[:_LONGEST]!r}: "
                    'write it as "rsrp >= -100 in 95%" or "rsrp >= -100 and throughput > 2 Mbit/s in 90%"'
                )
            conditions.append(_condition(found.groupdict(), units, technology))
            if found["share"] or number == len(parts):
                if not 0 < (share := float(found["share"]) / 100 if found["share"] else USUAL_SHARE) <= 1:
                    raise ValueError(f"a target's share must be over 0% and at most 100%, not {found['share']}%")
                targets.append(Target(tuple(conditions), round(share, 12), (found["by"] or by).lower()))
                conditions = []
    if not targets:
        raise ValueError('give at least one target, such as "rsrp >= -100 in 95%"')
    return list(dict.fromkeys(targets))
