"""Naming a receiver without its serial number, which would identify the person who carries it."""

import re

_IMEI = re.compile(r"(?<![0-9A-Za-z])(?:IMEI(?:SV)?\W*)?((?:\d[ ./_-]?){13,16}\d)(?![0-9A-Za-z])", re.IGNORECASE)
# An Android id, a UUID, a MAC address or a DevEUI; a maker's serial number; a telephone number.
_SERIAL = re.compile(
    r"[0-9A-Fa-f](?:[:-]?[0-9A-Fa-f]){11,}|\b(?=(?:[A-Za-z]*\d){3})(?=\w*[A-Z])[0-9A-Z]{10,}\b|\d(?: ?\d){8,}"
)


def device_name(logged: str) -> str:
    """An IMEI's first eight digits name only the model, which is what reads alike. Other numbers keep their end."""
    name = _IMEI.sub(lambda imei: "TAC " + re.sub(r"\D", "", imei[1])[:8], logged)
    return _SERIAL.sub(lambda serial: "…" + re.sub(r"\W", "", serial[0])[-4:], name)
