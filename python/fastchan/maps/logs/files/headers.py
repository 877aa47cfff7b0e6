"""Where the header is, among the titles and comments at the top of a table."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..columns import Options, header_score
from ..names import ALIASES, squash
from ..technologies import SPELLINGS

HEAD_ROWS = 100  # the header is among these
MAX_COLUMNS = 2000
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?\s*")


def find_header(rows: Sequence[Sequence[str]], options: Options) -> tuple[tuple[int, int], int, list[str]]:
    """How much `rows` look like the top of a log, the number of rows before the data, and the header."""
    words = [[cell for cell in row if not _NUMBER.fullmatch(cell)] for row in rows]
    scores = [header_score(row, options) for row in words]
    numbers = [len(row) - len(own) for row, own in zip(rows, words, strict=True)]
    evidence = (max(scores, default=0), sum(numbers))
    if evidence[0] >= 2:
        at = scores.index(evidence[0])
        return evidence, at + 1, [cell.strip() for cell in rows[at]]

    # No known names: the data starts at the first row that can hold a position and a value.
    start = next((i for i, count in enumerate(numbers) if count >= 3), min(1, len(rows)))
    above = [i for i in range(start) if sum(bool(cell.strip()) for cell in rows[i]) >= 2 and not numbers[i]]
    if above:
        return (0, evidence[1]), above[-1] + 1, [cell.strip() for cell in rows[above[-1]]]
    header = [f"column {i + 1}" for i in range(max(map(len, rows), default=0))]
    if any(map(_is_cellmapper, rows)):
        known = ALIASES["headerless"]["cellmapper"][: len(header)]
        header[: len(known)] = known
    return (0, evidence[1]), 0, header


def _is_cellmapper(row: Sequence[str]) -> bool:
    named = len(row) > 8 and squash(row[8]) in SPELLINGS
    return named and all(_NUMBER.fullmatch(cell) for cell in row[3:7])
