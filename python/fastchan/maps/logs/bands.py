"""Frequency bands, as logs and users spell them, and the carriers that lie in each."""

from __future__ import annotations

import re
import tomllib
from importlib.resources import files

_BANDS = tomllib.loads(files(__package__).joinpath("bands.toml").read_text(encoding="utf-8"))
_SPELLING = re.compile(r"(?:(lte|e-?utra|l|b)|(nr|n))?[ _-]*(?:band|b|n)?[ _-]*(\d+(?:[.,]\d)?) *(g|ghz)?")


def parse_band(text: str) -> tuple[str, str]:
    """The technology, or "" if the spelling does not say, and the band: "B20", "L20", "n78", "20" or "2.4 GHz"."""
    if not (found := _SPELLING.fullmatch(text.strip().casefold())):
        return "", text.strip().casefold()
    technology = "LTE" if found[1] else "NR" if found[2] else "WiFi" if found[4] else ""
    return technology, found[3].replace(",", ".").removesuffix(".0")


def bands_of(technology: str, carrier: str) -> list[str]:
    """Several, where bands overlap. With no technology, the carrier is taken for an EARFCN or NR-ARFCN."""
    if not carrier.isdecimal():
        return []
    return [
        band
        for own in ([technology] if technology else ["LTE", "NR"])
        for band, ends in _BANDS.get(own, {}).items()
        if any(low <= int(carrier) <= high for low, high in zip(ends[::2], ends[1::2], strict=True))
    ]


def is_in_band(wanted: str, technology: str, band: str, carrier: str) -> bool:
    """Whether a row with that technology, logged band and carrier is in the band that a user names."""
    asked_technology, number = parse_band(wanted)
    if asked_technology and technology not in ("", asked_technology):
        return False
    logged = parse_band(band)[1]
    # Some tools name a band by its frequency, as in L1800.
    is_number = technology not in _BANDS or logged in _BANDS[technology]
    return logged == number or (
        not (logged and is_number) and number in bands_of(technology or asked_technology, carrier)
    )


def band_name(technology: str, band: str, carrier: str) -> str:
    """One spelling for a row's band, such as "B20" or "n78"; or its carrier, if the band is unknown."""
    spelled, number = parse_band(band)
    technology = technology or spelled
    if number not in _BANDS.get(technology, {}):
        number = next(iter(bands_of(technology, carrier)), number)
    if number in _BANDS.get(technology, {}):
        return {"LTE": "B{}", "NR": "n{}", "WiFi": "{} GHz"}.get(technology, "{}").format(number)
    return number or (carrier and f"carrier {carrier}")
