"""Finding installed fonts for names in scripts that Matplotlib's own font lacks."""

from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def _lacking(path: str, characters: set[str]) -> set[str]:
    font = FT2Font(path)
    return {own for own in characters if not font.get_char_index(ord(own))}


def add_fallback_fonts(figure: Figure) -> None:
    texts = [own for own in figure.findobj(Text) if not own.get_text().isascii()]
    characters = {own for text in texts for own in text.get_text() if own.isprintable()}
    lacking, families = _lacking(font_manager.findfont(font_manager.FontProperties()), characters), list[str]()
    # Not Matplotlib's own list, which is from when it first ran.
    paths = font_manager.findSystemFonts() if lacking else []
    for path in sorted(paths, key=lambda own: ("Bold" in own, "Sans" not in own, "Regular" not in own, own)):
        with suppress(OSError, RuntimeError, NotImplementedError):  # a damaged font, or one of bitmaps
            if lacking and (left := _lacking(path, lacking)) != lacking:
                font_manager.fontManager.addfont(path)
                lacking, families = left, [*families, FT2Font(path).family_name]
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
