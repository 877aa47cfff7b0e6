"""Keeping users' text as text in terminals, XML and spreadsheets."""

import re

# Controls, line breaks, what XML forbids, and the marks that reverse the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """With control characters spelled out, so that they cannot steer a terminal or break XML."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def spreadsheet_text(text: object) -> str:
    """With a leading apostrophe where a spreadsheet would otherwise run it as a formula."""
    safe = printable(text)
    return "'" + safe if safe.lstrip().startswith(("=", "+", "-", "@")) else safe
