"""A drop's statistics against TR 38.901's tables, 3GPP's calibration, and what a drive test finds."""

import numpy as np
import pytest

from fastchan import maps, phy

COUNT = 20_000
ERROR = 5 / COUNT**0.5


def at(scenario, places, carrier_hz=6e9, **options):
    """Labels [world, place]."""
    drop = phy.Drop(scenario, carrier_hz, positions_m=places, **options)
    told = phy.users(drop, seed=1, num_realizations=COUNT * len(places))
    return {name: values.reshape(COUNT, -1) for name, values in told.items()}


def test_large_scale_parameters_follow_table_7_5_6_and_decorrelate_with_distance():
    told, x = at("UMi", [(100, 0), (100, 10)], los=False, version=16), np.log10(1 + 6)
    lg = np.log10([told["delay_spread_ns"] * 1e-9, told["zsd_deg"]])
    np.testing.assert_allclose(lg[..., 0].mean(axis=1), [-6.83 - 0.24 * x, 0.2 - 0.31], atol=ERROR / 2)
    np.testing.assert_allclose(lg[..., 0].std(axis=1), [0.28 + 0.16 * x, 0.35], rtol=ERROR)
    assert told["shadowing_db"].std() == pytest.approx(7.82, rel=ERROR)
    found = np.corrcoef([-told["shadowing_db"][:, 0], *lg[..., 0], -told["shadowing_db"][:, 1]])
    np.testing.assert_allclose(found[[0, 0, 1, 0], [1, 2, 2, 3]], [-0.7, 0, -0.5, np.exp(-10 / 13)], atol=ERROR)


@pytest.mark.parametrize(
    ("scenario", "ground_m", "clear_share", "clear_db", "blocked_db"),
    [
        ("UMa", 100, 0.3477, 87.82, 107.72),
        ("UMa", 2000, 0.0090, 121.92, 158.11),  # past the breakpoint, at 960 m
        ("UMi", 100, 0.2310, 90.00, 109.63),
        ("RMa", 500, 0.6126, 103.29, 123.50),
        ("InH", 20, 0.8091, 70.51, 86.59),
        ("InH-mixed", 20, 0.2115, 70.51, 86.59),
    ],
)
def test_sight_and_path_loss_follow_section_7_4(scenario, ground_m, clear_share, clear_db, blocked_db):
    """The values are Sionna's, at 6 GHz."""
    told = at(scenario, [(ground_m, 0)])
    assert told["los"].mean() == pytest.approx(clear_share, abs=ERROR * clear_share**0.5)
    np.testing.assert_allclose(told["path_loss_db"], np.where(told["los"], clear_db, blocked_db), atol=0.02)


@pytest.mark.parametrize(
    ("scenario", "carrier_hz", "reported_db"),
    [
        ("UMa", 6e9, (86.0, 120.3, 150.4)),
        ("UMa", 30e9, (102.0, 140.1, 172.0)),
        ("UMi", 30e9, (89.3, 132.4, 164.6)),
        ("InH", 6e9, (45.0, 59.3, 71.1)),
    ],
)
def test_coupling_loss_is_that_of_3gpps_calibration(scenario, carrier_hz, reported_db):
    """Table 7.8-1, against the 5th, 50th and 95th percentiles in bench/phy/drops_3gpp.toml."""
    sites, tilt_deg = (12, 110) if scenario == "InH" else (19, 102)
    drop, losses_db = phy.Drop(scenario, carrier_hz, sites=sites, version=16), []
    for site in range(sites):
        told = phy.users(drop.to_cell(3 * site), seed=1, num_realizations=4000)
        across_deg = abs((told["aod_deg"] + 30) % 120 - 60)  # from the nearest sector's bearing
        element_db = 8 - np.minimum(12 * (across_deg**2 + (told["zod_deg"] - 90) ** 2) / 65**2, 30)
        turns = np.outer(np.cos(np.radians(told["zod_deg"])) - np.cos(np.radians(tilt_deg)), np.arange(10) / 2)
        column_db = 10 * np.log10(abs(np.exp(2j * np.pi * turns).sum(axis=1)) ** 2 / 10)
        losses_db.append(told["loss_db"] - element_db - column_db)
    below = np.mean(np.min(losses_db, axis=0)[:, None] < reported_db, axis=0)
    np.testing.assert_allclose(below, [0.05, 0.5, 0.95], atol=0.04)


@pytest.mark.parametrize("los", [False, True])
def test_clusters_have_the_delay_spread_that_was_drawn(los):
    drop, options = phy.Drop("UMa", indoor=0, los=los), {"seed": 1, "num_realizations": 2000}
    taps, told = phy.clusters(drop, **options), phy.users(drop, **options)
    first, second = (np.average(taps["delay_ns"] ** n, weights=taps["power"], axis=1) for n in (1, 2))
    assert np.median(np.sqrt(second - first**2) / told["delay_spread_ns"]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("scenario", "std_db", "distance_m"), [("UMa", 6, 50), ("UMi", 7.82, 13)])
def test_a_drive_test_recovers_the_standards_shadowing(scenario, std_db, distance_m):
    """The levels are the channel's own, over a wide band, along a grid of streets. The last street is held out."""
    along, across = np.meshgrid(np.arange(0, 30, 0.1), [*range(0, 31, 2), 10.25])
    streets = np.stack([along, across], axis=-1).reshape(-1, 2)
    xy = distance_m * (np.concatenate([streets[:-300, ::-1], streets]) + np.array([3, -15]))
    drop = phy.Drop(scenario, positions_m=xy, los=False, path_loss=True)
    h = phy.frequency_response(drop, [0], np.arange(32) * 3e6, seed=1, num_rx=8)
    level_db = 10 * np.log10(np.mean(abs(h) ** 2, axis=(1, 2, 3, 4)))
    model = maps.MMSE(transmitter=drop.site_positions_m[0]).fit(xy[:-300], level_db[:-300])
    found, lags_m = model.shadowing_, distance_m * np.array([0.25, 0.5, 1, 2])
    terms = (found.std_db, found.distance_m), (found.second_std_db, found.second_distance_m)
    variogram = sum(std**2 * (1 - np.exp(-lags_m / reach_m)) for std, reach_m in terms)
    np.testing.assert_allclose(variogram, std_db**2 * (1 - np.exp(-lags_m / distance_m)), rtol=0.25)
    errors_db = model.predict(xy[-300:]) + phy.users(drop, seed=1)["loss_db"][-300:]
    assert np.sqrt(np.mean(errors_db**2)) < 1.15 * std_db * (1 - np.exp(-0.5)) ** 0.5  # a quarter of the way along
