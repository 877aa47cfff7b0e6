"""Diffraction over a raster, against ITU-R P.1812 written out in float64 and against its validation set."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter

from fastchan.maps import Grid
from fastchan.maps.spatial.sites import DIFFRACTION, DISTANCE, VERTICAL, Site
from fastchan.maps.spatial.surface import Raster, Surface

RNG = np.random.default_rng(0)
HILLS = Raster(300 + 250 * gaussian_filter(RNG.normal(size=(70, 150)), 3).astype("f4"), Grid(6e5, 54e5, 90, (70, 150)))
TOWN = Raster(np.float32(20) * (RNG.random((90, 60)) < 0.02), Grid(603003, 5402001, 20, (90, 60)))


def bilinear(raster, xy):
    grid = raster.grid
    xy = np.clip(xy, (grid.x[0], grid.y[0]), (grid.x[-1], grid.y[-1]))
    return RegularGridInterpolator((grid.x, grid.y), raster.heights_m.T.astype(float))(xy)


def bullington_db(d, d_i, g_i, h_tc, h_rc, f_ghz, a_p=6371 * 4 / 3):
    """Equations 12 to 21 as they stand, with distances in km and heights in metres."""
    if len(d_i) == 0:
        return 0.0
    wavelength, g_i = 0.2998 / f_ghz, g_i + 500 * d_i * (d - d_i) / a_p
    s_tim, s_tr = ((g_i - h_tc) / d_i).max(), (h_rc - h_tc) / d
    if s_tim >= s_tr:
        s_rim = ((g_i - h_rc) / (d - d_i)).max()
        d_i = (h_rc - h_tc + s_rim * d) / (s_tim + s_rim)
        g_i = h_tc + s_tim * d_i
    nu = np.max((g_i - (h_tc * (d - d_i) + h_rc * d_i) / d) * np.sqrt(0.002 * d / (wavelength * d_i * (d - d_i))))
    l_uc = 6.9 + 20 * np.log10(np.hypot(nu - 0.1, 1) + nu - 0.1) if nu > -0.78 else 0.0
    return l_uc + (1 - np.exp(-l_uc / 6)) * (10 + 0.02 * d)


def profile(raster, start, end):
    """The distances and heights where a path crosses the raster's columns, or its rows if those are more."""
    grid, way = raster.grid, end - start
    axis, length = int(abs(way[1]) > abs(way[0])), np.hypot(*way)
    shares = ((grid.x, grid.y)[axis] - start[axis]) / way[axis]
    xy, (west, east, south, north) = start + shares[:, None] * way, grid.extent
    kept = (np.minimum(shares, 1 - shares) * abs(way[axis]) >= grid.resolution / 2) & (shares * length >= 15)
    kept &= ((xy >= (west, south)) & (xy <= (east, north))).all(axis=1)
    return shares[kept] * length, bilinear(raster, xy[kept])


def reference_db(surface, antenna, xy, frequency_mhz, receiver_m=1.5):
    def ground(places):
        return bilinear(surface.terrain, places) if surface.terrain else np.zeros(len(places))

    start, tops, losses = np.array(antenna[:2]), [surface.terrain] if surface.terrain else [], []
    if built := surface.buildings:
        tops.append(Raster(built.heights_m + ground(built.grid.centers()).reshape(built.grid.shape), built.grid))
    for end in xy:
        metres, heights = np.hstack([profile(top, start, end) for top in tops])
        ends = ground(np.array([start, end])) + np.array([antenna[2], receiver_m])
        losses.append(bullington_db(np.hypot(*end - start) / 1e3, metres / 1e3, heights, *ends, frequency_mhz / 1e3))
    return np.array(losses)


def along_x(heights_m, step_m, **options):
    return Surface(
        Raster(np.tile(np.float32(heights_m), (3, 1)), Grid(0, -step_m, step_m, (3, len(heights_m)))), **options
    )


@pytest.mark.parametrize(
    "surface", [Surface(HILLS), Surface(HILLS, TOWN), Surface(None, TOWN)], ids=["hills", "both", "town"]
)
@pytest.mark.parametrize("antenna", [(603411.7, 5402907.3, 40), (598000.4, 5409000.9, 150)], ids=["on", "off"])
def test_the_loss_is_the_recommendations_in_every_direction_and_off_the_raster(device, surface, antenna):
    rng = np.random.default_rng(1)
    xy = np.vstack(
        [rng.uniform((598e3, 5398e3), (615e3, 5408e3), (60, 2)), rng.normal((603500, 5402900), 400, (67, 2))]
    )
    expected = reference_db(surface, antenna, xy, 868, 3)
    assert (expected > 15).sum() > 5
    assert (expected < 12).sum() > 3  # in sight
    np.testing.assert_allclose(surface.diffraction_db(antenna, xy, 868, 3, device), expected, atol=0.01)


def test_a_case_of_the_validation_set(device):
    # b2iseac_rural_land_1km of ITU-R P.1812's set, from github.com/eeveetza/Py1812, with its 10 m of cover.
    surface = along_x([754.4, 764.4, 739.9, 695.3, 644.3, 610.3], 200, earth_radius_m=3 * 6371e3)
    assert surface.diffraction_db((0, 0, 60), [1000, 0], 95.3, 7, device) == pytest.approx([15.33794877], abs=0.001)


def test_the_earth_hides_what_is_beyond_the_radio_horizon(device):
    horizon_m = 4120 * 2 * np.sqrt(50)
    xy = np.outer([0.7, 1, 1.3], [horizon_m, 0])
    near, grazing, far = along_x(np.zeros(900), 100).diffraction_db((0, 0, 50), xy, 1e4, 50, device)
    assert (near, grazing) == (0, pytest.approx(6.03 + (1 - np.exp(-6.03 / 6)) * (10 + 2e-5 * horizon_m), abs=0.1))
    assert far > 30


def test_a_path_loses_as_much_each_way():
    ends = np.random.default_rng(2).uniform((6e5, 54e5), (613e3, 5406e3), (20, 2, 2))
    there, back = (
        [Surface(HILLS).diffraction_db((*one, 5), other, 868, 5)[0] for one, other in own]
        for own in (ends, ends[:, ::-1])
    )
    np.testing.assert_allclose(there, back, atol=0.01)


@pytest.mark.parametrize("count", [0, 1, 7, 17])
def test_a_loss_does_not_depend_on_the_other_targets(device, count):
    antenna, surface = (600900, 5400900, 10), Surface(HILLS, TOWN)
    xy = np.vstack([antenna[:2], [1e9, -1e9], [600900, 54e5], HILLS.grid.centers()[::-301]])
    whole = surface.diffraction_db(antenna, xy, 868, device=device)
    assert whole[0] == 0
    assert np.isfinite(whole).all()
    np.testing.assert_array_equal(surface.diffraction_db(antenna, xy[:count], 868, device=device), whole[:count])


def test_a_path_along_the_rasters_last_row_is_on_it(device):
    ridge = along_x([0, 0, 80, 0, 0], 100)
    losses = [ridge.diffraction_db((0, y, 10), [400, y], 868, device=device)[0] for y in (-100, 0, 100, 200)]
    assert losses == pytest.approx([losses[1]] * 3 + [0], abs=1e-3)
    assert losses[1] > 30


def test_the_ground_is_bilinear_and_level_beyond_the_edge(put):
    xy = np.random.default_rng(3).uniform((598e3, 5398e3), (615e3, 5408e3), (300, 2))
    np.testing.assert_allclose(Surface(HILLS, TOWN).ground_m(put(xy)).tolist(), bilinear(HILLS, xy), rtol=1e-12)
    assert Surface(None, TOWN).ground_m(put(xy[:2])).tolist() == [0, 0]


def test_bad_input_is_refused(device):
    with pytest.raises(ValueError, match=r"xy is \[nan, 0.0\] in row 1"):
        Surface(HILLS).diffraction_db((0, 0, 10), [[0, 0], [np.nan, 0]], 868, device=device)
    for antenna, frequency_mhz, name in ((0, 0, -1), 868, "height"), ((0, 0, 1), 0, "frequency_mhz"):
        with pytest.raises(ValueError, match=name):
            Surface(HILLS).diffraction_db(antenna, [[0, 0]], frequency_mhz, device=device)
    with pytest.raises(ValueError, match="finite"):
        along_x([0, np.nan], 10)


def test_a_surface_travels_without_its_working_copies():
    (surface := Surface(HILLS)).diffraction_db((0, 0, 10), [[0, 0]], 868)
    assert len(pickle.dumps(surface)) < 1.1 * HILLS.heights_m.nbytes


def test_a_hill_adds_to_the_masts_height():
    xy, slope = np.array([[100.0, 0], [400, 0]]), along_x([200, 100, 100, 100, 100], 100)
    on_hill, tall = (Site(0, 0, "", h, 90, 12).features(xy, own) for h, own in ((20, slope), (120, None)))
    np.testing.assert_allclose(on_hill[:, [DISTANCE, VERTICAL]], tall[:, [DISTANCE, VERTICAL]])


def test_an_antenna_clears_its_own_roof_and_a_shadows_edge_is_soft():
    heights = np.zeros((101, 301), np.float32)
    heights[:, :6] = heights[:50, 280:290] = 30
    surface, xy = Surface(buildings=Raster(heights, Grid(0, -100, 2, heights.shape))), np.array([[600.0, -5], [600, 4]])
    shadow, clear = surface.diffraction_db((0, 0, 25), xy, 2000)
    assert (shadow > 40, clear) == (True, 0)
    softened = -Site(0, 0, "", 25).features(xy, surface)[:, DIFFRACTION]
    assert softened == pytest.approx([shadow * 2 / 3, shadow / 3], abs=0.1)
