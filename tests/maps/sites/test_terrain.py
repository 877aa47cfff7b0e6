"""Reading the ground's heights from files as they are published."""

import tracemalloc
import zipfile

import numpy as np
import pytest
import rasterio

from fastchan.maps.sites.terrain import read_surface
from fastchan.maps.spatial.inputs import Box
from fastchan.maps.spatial.projection import project, transform, unproject

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UTM, FEET = "EPSG:32633", 0.3048
BOX = Box(644e3, 5427e3, 649e3, 5432e3)  # around 49 N, 17 E, where four tiles meet
XY = np.random.default_rng(0).uniform(BOX[:2], BOX[2:], (500, 2))


def hills(lat, lon):
    return 400 + 100 * np.sin(100 * lon) * np.cos(130 * lat)


TRUTH = hills(*unproject(XY, UTM))


def pixels(crs=UTM, box=BOX, side=200):
    """The hills on a raster a little wider than `box`, and where it lies."""
    x, y = transform(UTM, crs, *np.add([box[::2], box[1::2]], [-1000, 1000]))
    place = rasterio.Affine((x[1] - x[0]) / side, 0, x[0], 0, (y[0] - y[1]) / side, y[1])
    centers = np.meshgrid(*(own[0] + (np.arange(side) + 0.5) * np.diff(own) / side for own in (x, y[::-1])))
    lon, lat = transform(crs, "EPSG:4326", *(own.ravel() for own in centers))
    return hills(lat, lon).reshape(side, side), {"crs": crs, "transform": place}


def written(path, heights, place, dtype="float32", driver="GTiff", tags=None, **options):
    with rasterio.open(path, "w", driver, *heights.shape[::-1], 1, dtype=dtype, **place, **options) as raster:
        raster.write((heights if "float" in dtype else heights.round()).astype(dtype), 1)
        for name, value in (tags or {}).items():
            setattr(raster, name, [value])
    return path


def ground(path, xy=XY, box=BOX, crs=UTM, **options):
    return read_surface(path, None, crs, box, **options).ground_m(xy)


def write_hgt(folder, lat, lon, name=None):
    heights = hills(np.linspace(lat + 1, lat, 1201)[:, None], np.linspace(lon, lon + 1, 1201))
    heights.round().astype(">i2").tofile(path := folder / (name or f"N{lat:02}E{lon:03}.hgt"))
    return path


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:3035", "EPSG:32634"])
def test_any_crs_gives_the_same_ground(tmp_path, crs):
    np.testing.assert_allclose(ground(written(tmp_path / "a.tif", *pixels(crs))), TRUTH, atol=0.3)


def test_a_file_in_the_surveys_crs_keeps_its_very_pixels(tmp_path):
    heights, place = pixels()
    heights[100, 100] += 50
    summit = [[644e3 - 1000 + 100.5 * 35, 5432e3 + 1000 - 100.5 * 35]]
    assert ground(written(tmp_path / "a.tif", heights, place), summit) == pytest.approx(heights[100, 100], abs=0.01)


def test_other_formats_and_layouts(tmp_path):
    heights, place = pixels()
    a, _, c, _, e, f = place["transform"][:6]
    for path in (
        written(tmp_path / "a.asc", heights, place, driver="AAIGrid"),
        written(tmp_path / "a.img", heights, place, driver="HFA"),
        written(tmp_path / "höhe #1 ?!.TIFF", heights, place, "float64"),
        written(tmp_path / "world.tif", heights, place, profile="BASELINE", tfw="YES"),
        written(
            tmp_path / "up.tif", heights[::-1], place | {"transform": rasterio.Affine(a, 0, c, 0, -e, f + 200 * e)}
        ),
        written(tmp_path / "turned.tif", heights.T, place | {"transform": rasterio.Affine(0, a, c, e, 0, f)}),
        written(tmp_path / "packed.tif", (heights - 100) * 10, place, "uint16", tags={"scales": 0.1, "offsets": 100}),
    ):
        np.testing.assert_allclose(ground(path), TRUTH, atol=0.3, err_msg=path.name)


def test_a_folder_of_srtm_tiles_has_no_seams(tmp_path):
    (tmp_path / "more").mkdir()
    write_hgt(tmp_path, 48, 16), write_hgt(tmp_path / "more", 48, 17), write_hgt(tmp_path, 49, 16, "n49e016.HGT")
    with zipfile.ZipFile(tmp_path / "N49E017.SRTMGL3.hgt.zip", "w") as archive:
        archive.write(last := write_hgt(tmp_path, 49, 17), last.name)
    last.rename(tmp_path / "N10E010.hgt")
    (tmp_path / "._N48E016.hgt").write_text("what macOS leaves")
    written(tmp_path / "Copernicus_WBM.tif", np.zeros((200, 200)), pixels()[1])
    np.testing.assert_allclose(ground(tmp_path), TRUTH, atol=1.5)


def test_a_tile_that_is_not_published_continues_the_sea(tmp_path):
    for lat, lon in (48, 16), (49, 16), (49, 17):
        np.zeros((1201, 1201), ">i2").tofile(tmp_path / f"N{lat}E0{lon}.hgt")
    with pytest.warns(UserWarning, match="of the area lies off it"):
        assert not ground(tmp_path).any()


def test_tiles_that_abut_join_and_the_finest_is_on_top(tmp_path):
    heights, place = pixels("EPSG:4326")
    a, _, c, _, e, f = place["transform"][:6]
    for first in 0, 100:
        own = place | {"transform": rasterio.Affine(a, 0, c + first * a, 0, e, f)}
        written(tmp_path / f"m{first}.tif", heights[:, first : first + 100], own)
    for name in "a.tif", "z.tif":
        written(tmp_path / name, np.full((20, 20), 50.0), pixels(side=20)[1])
    np.testing.assert_allclose(ground(tmp_path), TRUTH, atol=0.3)


@pytest.mark.parametrize("wests", [(179.9, -180.0), (179.9, 180.0)])
def test_tiles_join_across_180_degrees(tmp_path, wests):
    for west, height in zip(wests, (100.0, 200.0), strict=True):
        place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-3, 0, west, 0, -1e-3, -16.7)}
        written(tmp_path / f"{west}.tif", np.full((100, 100), height), place)
    xy = project([-16.76, -16.74], [179.98, -179.98], "EPSG:32760")
    assert ground(tmp_path, xy, Box(*xy.ravel()), "EPSG:32760") == pytest.approx([100, 200])


def test_only_the_window_is_read_and_only_as_finely_as_asked(tmp_path):
    place = {"crs": UTM, "transform": rasterio.Affine(1, 0, 6e5, 0, -1, 55e5), "tiled": True, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 100_000, 100_000, 1, dtype="uint8", **place).close()
    tracemalloc.start()
    terrain = read_surface(tmp_path / "a.tif", None, UTM, BOX, resolution_m=50).terrain
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert terrain.grid.resolution == 50
    assert peak < 10e6


def test_feet_become_metres(tmp_path):
    heights, place = pixels()
    for path in (
        written(tmp_path / "band.tif", heights / FEET, place, tags={"units": "ft"}),
        written(tmp_path / "crs.tif", heights / FEET, place | {"crs": f"{UTM}+6360"}),
        written(tmp_path / "metres.tif", *pixels("+proj=utm +zone=33 +datum=WGS84 +units=us-ft"), tags={"units": "m"}),
    ):
        np.testing.assert_allclose(ground(path), TRUTH, atol=0.3, err_msg=path.name)
    in_feet = pixels("+proj=utm +zone=33 +datum=WGS84 +units=us-ft")
    with pytest.warns(UserWarning, match="no unit.*foot"):
        np.testing.assert_allclose(ground(written(tmp_path / "a.tif", in_feet[0] / FEET, in_feet[1])), TRUTH, atol=0.3)
    with pytest.raises(ValueError, match="which no ground has: state its unit"):
        ground(written(tmp_path / "alps.tif", (heights + 3000) / FEET, place))


@pytest.mark.parametrize(
    ("void", "dtype", "nodata"),
    [
        (-32768, "int16", None),
        (-9999, "float32", None),
        (np.nan, "float32", None),
        (-3.4e38, "float32", None),
        (0, "int16", 0),
    ],
)
def test_a_void_is_filled_from_its_rim(tmp_path, void, dtype, nodata):
    _, place = pixels()
    slope = np.tile(300.0 + 5 * np.arange(200), (200, 1))
    slope[90:110, 90:110] = void
    xy = np.column_stack([643e3 + 35 * np.arange(85.5, 115), np.full(30, 5429.5e3)])
    with pytest.warns(UserWarning, match="2% of the area has no heights, and is filled in"):
        found = ground(written(tmp_path / "a.tif", slope, place, dtype, nodata=nodata), xy)
    np.testing.assert_allclose(found, 300 + 5 * np.arange(85, 115), atol=0.01)


def test_no_data_beside_a_shore_is_the_sea_even_under_a_cliff(tmp_path):
    heights, place = pixels()
    heights[:60, 100:105], heights[:, :100] = 2, np.nan
    with pytest.warns(UserWarning, match="is taken as sea"):
        found = ground(written(tmp_path / "a.tif", heights, place, nodata=np.nan))
    assert (found[XY[:, 0] < 646400] == 0).all()
    np.testing.assert_allclose(found[inland := XY[:, 0] > 646800], TRUTH[inland], atol=0.3)


def test_the_sea_floor_is_raised_but_not_a_polder_or_the_jordan_valley(tmp_path):
    heights, place = np.full((200, 200), 3.0), pixels()[1]
    heights[:, :80], heights[:, 120:] = -300, -6
    xy = np.array([[644500, 5430e3], [648500, 5430e3]])
    with pytest.warns(UserWarning, match="lies below the sea"):
        assert ground(written(tmp_path / "a.tif", heights, place), xy) == pytest.approx([0, -6])
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-3, 0, 35.45, 0, -1e-3, 32.0)}
    xy = project([31.88, 31.89], [35.47, 35.48], "EPSG:32636")
    assert ground(written(tmp_path / "b.tif", heights, place), xy, Box(*xy.ravel()), "EPSG:32636") == pytest.approx(
        -300
    )


def test_ground_off_the_file_is_level_with_its_edge_and_sites_there_are_counted(tmp_path):
    path, wide = written(tmp_path / "a.tif", *pixels()), BOX._replace(x_max=656e3)
    with pytest.warns(
        UserWarning, match="a.tif: 50% of the area lies off it, with 1 of the sites, and is taken as level"
    ):
        edge, beyond = ground(path, [[649990, 543e4], [655e3, 543e4]], wide, sites=[BOX[:2], wide[2:]])
    assert beyond == pytest.approx(edge, abs=0.1)
    ground(path, box=BOX._replace(x_max=649900))  # only the margin is off it


def test_wrong_files_get_their_cause(tmp_path):
    heights, place = pixels()
    (tmp_path / "empty").mkdir()
    (tmp_path / "N49E017.hgt").write_bytes(b"\0" * 1000)
    (tmp_path / "cut.tif").write_bytes(written(tmp_path / "a.tif", heights, place).read_bytes()[:9000])
    with rasterio.open(tmp_path / "photo.tif", "w", "GTiff", 9, 9, 3, dtype="uint8", **place):
        pass
    for path, cause in {
        tmp_path / "empty": "holds no raster",
        tmp_path / "N49E017.hgt": "its whole length",
        write_hgt(tmp_path, 49, 16, "brno.hgt"): "must keep its name",
        write_hgt(tmp_path, 10, 10): "does not cover",
        tmp_path / "cut.tif": "cannot be read",
        tmp_path / "photo.tif": "picture",
        written(tmp_path / "blank.tif", heights * np.nan, place): "does not cover",
        written(tmp_path / "lost.tif", heights, place | {"crs": None}): "which CRS",
    }.items():
        with pytest.raises(ValueError, match=cause):
            ground(path)
    with pytest.raises(ValueError, match="in degrees and the log in local metres"):
        ground(tmp_path / "N10E010.hgt", crs=None)


def test_no_file_makes_it_read_another(tmp_path):
    """A VRT may name a URL. These name a local file of zeros, which would show as sea or as a lack of data."""
    heights, place = pixels()
    zeros, path = written(tmp_path / "zeros.tif", 0 * heights, place), written(tmp_path / "a.tif", heights, place)
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=tmp_path / "a.tif.ovr")
    vrt = (
        '<VRTDataset rasterXSize="{0}" rasterYSize="{0}"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        f'<VRTRasterBand dataType="Byte"><SimpleSource><SourceFilename>{zeros}</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    for name, side in {"a.tif.ovr": 100, "a.tif.msk": 200, "b.vrt": 200, "b.tif": 200}.items():
        (tmp_path / name).write_text(vrt.format(side))
    np.testing.assert_allclose(ground(path, resolution_m=80), TRUTH, atol=6)
    for name in "b.vrt", "b.tif":
        with pytest.raises(ValueError, match="a raster"):
            ground(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="downloads nothing"):
        ground(f"file://{path}")
