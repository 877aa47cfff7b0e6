"""Pieces of the sentences that give the evidence."""

from collections.abc import Sequence


def cells_text(cell_ids: Sequence[str], most: int = 4) -> str:
    """Without their technology and operator."""
    names = [name.rpartition("/")[2] for name in cell_ids[:most]]
    names += [f"{len(cell_ids) - most} more"] * (len(cell_ids) > most)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def distance_text(metres: float) -> str:
    return f"{metres / 1000:,.1f} km" if metres >= 995 else f"{float(f'{metres:.2g}'):g} m"


def mean_text(mean: float, reach: float, unit: str) -> str:
    return f"{mean:z.0f} ± {max(reach, 1):.0f} {unit}".rstrip()
