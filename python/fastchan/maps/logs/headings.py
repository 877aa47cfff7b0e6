"""Reading a column's heading as words: one term, and around it a technology, a role, a number and a unit."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from .names import ALIASES, QUANTITY_TABLE, RANKS, TECHNOLOGY_TABLE

_WORDS = {kind: set(words) for kind, words in ALIASES["words"].items()}
_TECHNOLOGY_OF = {own: name for name, fields in TECHNOLOGY_TABLE.items() for own in fields["names"]}
_TECHNOLOGY_OF = {own: name for own, name in _TECHNOLOGY_OF.items() if own not in ("edge", "le")}
_TECHNOLOGY_OF |= {"ss": "NR", "ssb": "NR"}
_QUANTITY_TERMS = {own for fields in QUANTITY_TABLE.values() for own in fields["names"]}
_TERMS = {*RANKS, *_QUANTITY_TERMS, *ALIASES["kinds"]["by_technology"]}
_MODIFIERS = {*_TECHNOLOGY_OF, *(own for kind, words in _WORDS.items() if kind != "distinctive" for own in words)}
SIGNAL_ROLES = ("value", "cell_id", "node", "area", "carrier", "band", "beam")  # each signal of a row has its own
_PLACE_ROLES = ("lat", "lon", "x", "y", "time", "date", "altitude", "accuracy")

_BRACKETS = re.compile(r"\((.*?)\)|\[(.*?)\]")
_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
_SET_ASIDE = re.compile(r"(rx|payload|attribute|uplink)\.")  # by the readers of uplinks and GIS files
_MOST_LETTERS = 64


class Heading(NamedTuple):
    term: str = ""  # as aliases.toml or quantities.toml has it
    technology: str = ""
    is_neighbor: bool = False
    number: int | None = None
    is_plain: bool = True  # False if some of its words are unknown
    is_other: bool = False  # True if it is not the receiver's own reading, as a threshold or a mast's latitude is


def _tokens(text: str) -> list[str]:
    return [own.casefold() for own in _BREAK.split(text) if own]


def _is_known(word: str) -> bool:
    return word in _MODIFIERS or (word.isdecimal() and len(word) <= 2)


def _words(letters: str, breaks: set[int], first: int, last: int) -> list[str] | None:
    """The fewest that make up these letters. An unknown one must be all that lies between two breaks."""
    found: dict[int, tuple[int, int, list[str]]] = {first: (0, 0, [])}
    for start in range(first, last):
        for end in range(start + 1, last + 1) if start in found else ():
            word, (unknown, count, words) = letters[start:end], found[start]
            is_token = start in breaks and end in breaks and breaks.isdisjoint(range(start + 1, end))
            if word in _MODIFIERS or is_token:
                way = unknown + (not _is_known(word)), count + 1, [*words, word]
                found[end] = min(found.get(end, way), way)
    return found[last][2] if last in found else None


def _spelled(tokens: list[str]) -> tuple[str, set[int]]:
    return "".join(tokens), {len("".join(tokens[:count])) for count in range(len(tokens) + 1)}


def _reading(term: str, words: list[str], aside: list[str]) -> Heading | None:
    """`aside` are the words in brackets, which may be anything."""
    role, unknown = RANKS.get(term, ("value",))[0], [own for own in words if not _is_known(own)]
    if any(own in _TERMS for own in unknown):
        return None
    found, plain = Heading(term), _WORDS["unit"]
    if role in SIGNAL_ROLES:
        numbers = [int(own) for own in (*words, *aside) if own.isdecimal() and _is_known(own)]
        technologies = [_TECHNOLOGY_OF[own] for own in (*words, *aside) if own in _TECHNOLOGY_OF]
        is_neighbor = not _WORDS["neighbor"].isdisjoint([*words, *aside])
        found = Heading(term, "".join(technologies[:1]), is_neighbor, numbers[0] if len(numbers) == 1 else None)
        plain = {*plain, *_WORDS["signal"], *_WORDS["serving"], *_WORDS["neighbor"], *_TECHNOLOGY_OF}
        plain |= {own for own in words if own.isdecimal() and found.number is not None and _is_known(own)}
        other = _WORDS["other"] | _WORDS["uplink"]
        other |= set(map(str, numbers[1:]))  # a second number is an antenna's
        if term in QUANTITY_TABLE["throughput"]["names"] and not _WORDS["uplink"].isdisjoint([*words, *aside]):
            found, plain, other = found._replace(term="uplink"), plain | _WORDS["uplink"], _WORDS["other"]
    else:
        other = _WORDS["other"] | _WORDS["transmitter"] | _WORDS["serving"] | _WORDS["neighbor"]
        plain = plain | _WORDS["place"] if role in _PLACE_ROLES else plain
    if plain.issuperset(words):
        return found
    return (
        found._replace(is_plain=False, is_other=not other.isdisjoint(words)) if term in _WORDS["distinctive"] else None
    )


@lru_cache(maxsize=4096)
def read_heading(name: str) -> Heading:
    """The reading with no unknown word if there is one, and then that with the longest term."""
    name = unicodedata.normalize("NFKC", name[:200]).strip()
    letters, breaks = _spelled(_tokens(_BRACKETS.sub(" ", name)))
    inside, inner_breaks = _spelled(_tokens(" ".join(map("".join, _BRACKETS.findall(name)))))
    if _SET_ASIDE.match(name) or len(letters) > _MOST_LETTERS or not re.search(r"[^\W\d]", letters):
        return Heading()
    aside, readings = _words(inside, inner_breaks, 0, min(len(inside), _MOST_LETTERS)) or [], []
    for term in (own for own in _TERMS if own in letters):
        for match in re.finditer(term, letters):
            before, after = (
                _words(letters, breaks, 0, match.start()),
                _words(letters, breaks, match.end(), len(letters)),
            )
            if before is not None and after is not None and (found := _reading(term, before + after, aside)):
                readings.append((not found.is_plain, -len(term), term, found))
    return min(readings, key=lambda own: own[:3])[3] if readings else Heading()


@lru_cache(maxsize=4096)
def alias(name: str) -> str:
    """A column's term; "" if it has none, or is not the receiver's own reading."""
    return "" if (heading := read_heading(name)).is_other else heading.term
