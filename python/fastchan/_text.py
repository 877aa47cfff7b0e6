"""Keeping users' text as text in terminals, XML and spreadsheets."""


def printable(text: object) -> str:
    """With control characters spelled out, so that they cannot steer a terminal or break XML."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def spreadsheet_text(text: object) -> str:
    """With a leading apostrophe where a spreadsheet would otherwise run it as a formula."""
    safe = printable(text)
    return "'" + safe if safe.lstrip().startswith(("=", "+", "-", "@")) else safe
