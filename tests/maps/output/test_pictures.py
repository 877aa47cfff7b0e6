"""Pictures stay readable: on dense and on long routes, and in any script."""

import warnings

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from fastchan import maps
from fastchan._text import printable
from made_up_logs import drives


def coverage_of(table):
    return maps.Coverage.of(maps.ChannelDatabase.build(maps.Log(table, unit="dBm")))


def test_a_drive_of_2000_km_shows_its_levels_in_every_panel():
    along = np.arange(0, 2e6, 200)
    table = pd.DataFrame({"x": along * 0.8, "y": 3e5 * np.sin(along / 3e5), "value_db": -90 + 15 * np.sin(along / 1e5)})
    for axes in maps.draw(coverage_of(table)).axes:
        assert (axes.images[0].get_array()[..., 3] > 128).mean() > 0.015


def test_the_dots_of_a_dense_route_show_their_colour(tmp_path):
    table = drives(1, length_m=40_000).assign(value_db=-65.0)
    table = table.assign(x=table["x"] % 4000, y=table["x"] // 4000 * 300)
    figure = maps.draw(coverage := coverage_of(table))
    figure.axes[0].images[0].remove()
    figure.savefig(tmp_path / "map.png", dpi=130)
    panel = imread(tmp_path / "map.png")[:, :1100, :3]
    own, dark = ((abs(panel - color).max(axis=2) < 0.2).sum() for color in (to_rgb(coverage.classes.colors[-1]), 0))
    assert own > 1.5 * dark


def test_names_keep_their_spaces_and_joiners_and_lose_their_controls():
    for name in "A\u00a0B", "\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f468\u200d\U0001f4bb", "\u6771\u3000\u4eac":
        assert printable(name) == name
    assert printable("a\x1b[2J\u202e\n") == r"a\x1b[2J\u202e\n"


def test_an_installed_font_is_found_for_a_script(tmp_path, monkeypatch):
    builder, pen = FontBuilder(1000), TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((0, 700)), pen.lineTo((700, 700)), pen.closePath()
    builder.setupGlyphOrder(names := [".notdef", "east"])
    builder.setupCharacterMap({0x6771: "east"})
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (800, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Made Up", "styleName": "Regular"})
    builder.setupOS2(), builder.setupPost(), builder.save(tmp_path / "font.ttf")
    (tmp_path / "broken.ttf").write_text("no font")
    coverage = coverage_of(drives(1).assign(cell_id=lambda table: "\u6771" + table["cell_id"]))
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.warns(UserWarning, match="missing from"):
        maps.write_picture(coverage, tmp_path / "map.png")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(own) for own in tmp_path.glob("*.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    with warnings.catch_warnings(action="error"):
        maps.write_picture(coverage, tmp_path / "map.png", "\u6771")
