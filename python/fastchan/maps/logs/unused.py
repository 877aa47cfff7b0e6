"""Telling the reader of columns that look as if they should have been used."""

import re
from collections.abc import Mapping

from .cells import labels
from .headings import read_heading
from .names import RANKS
from .quantities import quantity_in
from .tables import Table

# By role: what it is called, and what a heading that has no known term may still look like.
_LIKE = {
    "value": ("a level", re.compile(r"(?i)rs[rc]p|rssi|dbm|rx.?lev|received.?power")),
    "cell_id": ("an id", re.compile(r"(?i:(?<![a-z])id|cell|sector|site)$|[a-z]I[Dd]$")),
    "time": ("a time", re.compile(r"(?i)time|date|clock|epoch|_at$")),
}
_MOST_NAMED = 6


def unused_notes(table: Table, used: Mapping[str, str], measured: list[str], said: list[str]) -> list[str]:
    """For those that the notes which were `said` do not name."""
    taken = {name for names in used.values() for name in (names, *re.split(r", | \+ ", names))}
    taken |= {own.name for own in table.roles.get("measured", []) if not own.is_level}
    taken |= {
        own.name
        for role, columns in table.roles.items()
        for own in columns
        if role not in (*_LIKE, "measured", "site_id", "mast")
    }
    for own in (own for role in _LIKE for own in table.roles.get(role, [])):
        is_kept = (known := quantity_in(own.name)) is not None and known.name in measured
        if (
            is_kept
            or (own.is_a("reused_id") and "cell_id" in used)
            or not (labels(table.cells[own.index][:1000]) != "").any()
        ):
            taken.add(own.name)
    notes = []
    for role, (kind, pattern) in _LIKE.items():
        names = [
            name
            for name in table.header
            if name not in taken
            and not any(repr(name) in note for note in said)
            and (
                RANKS.get(read_heading(name).term, ("",))[0] == role
                or ((role == "value" or role not in used) and "." not in name and pattern.search(name))
            )
        ]
        if names:
            listed = ", ".join(map(repr, names[:_MOST_NAMED])) + f" and {len(names) - _MOST_NAMED} more" * (
                len(names) > _MOST_NAMED
            )
            notes.append(
                f"not used, though it looks like {kind}: {listed}; --{role.replace('_', '-')} chooses a column"
            )
    return notes
