"""Where a page may fetch street tiles from, once its reader asks."""

import re
from typing import Any

_OSM_HOST = "tile.openstreetmap.org"
_OSM_CREDIT = "© OpenStreetMap contributors"
_URL = re.compile(r"(https?://)(\{s\}\.)?([a-z0-9.-]+(?::\d+)?)/[^\s<>\"']*", re.IGNORECASE)


def streets_of(tiles: str | None, credit: str = "") -> dict[str, Any]:
    """For the page's script, with the `origin` for its content security policy."""
    if credit and tiles is None:
        raise ValueError("a credit goes with the address of the tiles: give that too")
    url = f"https://{_OSM_HOST}/{{z}}/{{x}}/{{y}}.png" if tiles is None else tiles.strip()
    fields = set(re.findall(r"\{(.*?)\}", url.replace("{-y}", "{y}")))
    if not (parts := _URL.fullmatch(url)) or fields - {"s", "r"} != {"z", "x", "y"}:
        raise ValueError(
            f"the tiles' address is {url!r}: write it as https://HOST/{{z}}/{{x}}/{{y}}.png, with any key filled in"
        )
    is_osm = parts[3].lower().endswith(_OSM_HOST)
    if not (credit or is_osm):
        raise ValueError("tile providers ask to be named on the map: give their credit with --tiles-credit")
    return {
        "url": url,
        "origin": parts[1] + "*." * bool(parts[2]) + parts[3],
        "name": "OpenStreetMap" if is_osm else parts[3],
        "credit": credit or _OSM_CREDIT,
        "link": "https://www.openstreetmap.org/copyright" if is_osm else None,
        # Its policy asks for a Referer, which a page that is opened from a file cannot send.
        "needsServer": is_osm,
    }
