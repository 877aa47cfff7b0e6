"""What a column of levels measures. RSRP and RSSI share a unit, and lie 15 to 30 dB apart."""

from __future__ import annotations

from .columns import ALIASES, Column, alias


def quantity_of(column: Column, technology: str, is_own_level: bool = False) -> str:
    """Such as "RSRP"; "" if the name does not say. `is_own_level` is for a tool that heads every level alike."""
    name, own = alias(column.name), ALIASES["own_level"].get(technology, "")
    found = next((quantity for quantity, names in ALIASES["quantities"].items() if name in names), "")
    # Phones put whichever level the technology has into their RSRP column.
    if is_own_level or (column.is_a("level") and not found) or (own and found == "RSRP"):
        return own
    return found
