"""Every file of a plan tells measured ground from predicted."""

import numpy as np
import pyogrio
import pytest
import rasterio

from fastchan import maps
from made_up_hills import surveyed


@pytest.fixture(scope="module", params=["plan", "change"])
def sheet(request):
    hills, _, _, plan = surveyed()
    return plan if request.param == "plan" else maps.compare(plan, plan.with_sites(hills.sites[3:]))


def test_a_geotiff_has_a_band_for_it_which_the_style_shows(sheet, tmp_path):
    maps.write_geotiff(sheet, tmp_path / "plan.tif")
    with rasterio.open(tmp_path / "plan.tif") as raster:
        bands = dict(zip(raster.descriptions, raster.read(), strict=True))
    assert 0.04 * (bands["measured"] == 1).sum() == pytest.approx(sheet.summary()["measured"]["area_km2"])
    assert [set(bands["opacity"][bands["measured"] == flag]) for flag in (0, 1)] == [{140}, {255}]
    assert f'alphaBand="{list(bands).index("opacity") + 1}"' in (tmp_path / "plan.qml").read_text()


def test_polygons_are_one_or_the_other(sheet, tmp_path):
    maps.write_vectors(sheet, tmp_path / "plan.gpkg")
    table = pyogrio.read_arrow(tmp_path / "plan.gpkg", layer=0)[1].to_pandas()
    areas = {name: 1e6 * sheet.summary()[name]["area_km2"] for name in ("measured", "predicted")}
    assert table.groupby("ground")["area_m2"].sum().to_dict() == pytest.approx(areas)
    assert "sites" in pyogrio.list_layers(tmp_path / "plan.gpkg")


def test_only_predicted_ground_is_hatched(sheet):
    main = maps.draw(sheet).axes[0]
    planes, pixels = sheet.tiles.dense(*sheet.tiles.box), np.asarray(main.images[1].get_array())
    zoom = len(pixels) // len(planes)
    is_plain = np.ptp(pixels.reshape(len(planes), zoom, -1, zoom, 4), axis=(1, 3)).max(axis=2) == 0
    assert is_plain[planes[..., 3] == 1].all()
    assert not is_plain[planes[..., 3] == 0].any()
    assert {"measured ground", "predicted ground"} <= {text.get_text() for text in main.get_legend().get_texts()}
