"""The tables of names, and how spellings are compared."""

import re
import tomllib
import unicodedata
from importlib.resources import files

ALIASES, QUANTITY_TABLE, TECHNOLOGY_TABLE = (
    tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    for name in ("aliases", "quantities", "technologies")
)
RANKS = {
    name: (role, rank)
    for role, ranks in ALIASES["columns"].items()
    for rank, names in enumerate(ranks)
    for name in names
}


def squash(text: str) -> str:
    """Only the letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())
