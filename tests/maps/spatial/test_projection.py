import numpy as np
import pytest
from pyproj import Geod

from fastchan.maps.spatial.projection import choose_crs, project, unproject


@pytest.mark.parametrize(
    ("lat", "lon", "crs"),
    [
        ([48.2, 48.21], [16.37, 16.38], "EPSG:32633"),
        ([-33.87, -33.88], [151.21, 151.2], "EPSG:32756"),
        ([-0.01, 0.02], [-78.5, -78.5], "EPSG:32617"),
        ([-16.8] * 3, [179.97, 179.98, -179.99], "EPSG:32760"),
        ([65.0, 65.0], [179.99, -179.98], "EPSG:32601"),
        ([89.99, 89.99], [10.0, -170.0], "EPSG:32661"),
        ([-85.0, -85.01], [40.0, 40.0], "EPSG:32761"),
    ],
)
def test_chosen_crs_keeps_distances_and_inverts(lat, lon, crs):
    assert choose_crs(lat, lon) == crs
    xy = project(lat, lon, crs)
    true_m = Geod(ellps="WGS84").line_length(lon[-2:], lat[-2:])
    assert np.linalg.norm(xy[-1] - xy[-2]) == pytest.approx(true_m, rel=0.007)
    np.testing.assert_allclose(unproject(xy, crs), [lat, lon], atol=1e-8)


def test_one_position_and_none():
    np.testing.assert_allclose(project(0, 15, "EPSG:32633"), [[500_000, 0]], atol=1e-6)
    assert project([], [], "EPSG:32633").shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: choose_crs([], []), "no finite position"),
        (lambda: project([151], [-33], "EPSG:32756"), r"lat\[0\] is 151"),
        (lambda: project([1, 2], [3], "EPSG:32631"), "shape"),
        (lambda: project([1], [3], "EPSG:0"), "not known"),
        (lambda: unproject([[1, 2, 3]], "EPSG:32631"), "shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
