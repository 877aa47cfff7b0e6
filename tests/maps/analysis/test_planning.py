"""Plans against link budgets worked by hand, random draws, and made-up hills whose truth is known."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from scipy import stats

from fastchan import maps
from fastchan.maps.analysis.comparison import BETTER, CLOSED, OPENED, SAME
from fastchan.maps.analysis.planning.levels import Level, below, strongest
from fastchan.maps.sites.listing import read_entries
from made_up_hills import CRS, SETTINGS, surveyed

FLAT = {"technology": "LoRa", "radius_m": 5000, "resolution": 100, "threshold_db": -110}
PLACES = np.array([[1000.0, 0], [0, 2500], [-3000, -1000]])


def listing(*xy, **columns):
    x, y = np.transpose(xy)
    usual = {"id": [f"s{row}" for row in range(len(x))], "x_m": x, "y_m": y, "height": 30, "freq": 868, "eirp": 16}
    return pd.DataFrame(usual | columns)


def total(summary, name):
    return summary["measured"][name] + summary["predicted"][name]


def change_of(before, after, **options):
    first = maps.plan(before, **FLAT | options)
    return maps.compare(first, first.with_sites(after))


def write_ridge(path):
    """Flat ground from -4 to 4 km, with a ridge of 150 m that runs north at x = 1.5 km."""
    heights = np.tile(150 * np.exp(-(((np.arange(-3950, 4000, 100) - 1500) / 200) ** 2)), (80, 1))
    with rasterio.open(
        path, "w", "GTiff", 80, 80, 1, None, rasterio.Affine(100, 0, -4000, 0, -100, 4000), "float64"
    ) as own:
        own.write(heights, 1)
    return path


@pytest.mark.parametrize("second", [(-100, 4, 6), (-92, 2, 3), (-130, 7, 9)])
def test_the_stronger_of_two_has_the_moments_of_draws(second):
    levels, (common, *own) = [(-100, 5, 4), second], np.random.default_rng(0).normal(size=(3, 400_000))
    draws = np.max([mean + a * common + b * z for (mean, a, b), z in zip(levels, own, strict=True)], axis=0)
    found = strongest(*(Level(*np.float32(level)[:, None]) for level in levels))
    expected = draws.mean(), draws.std(), np.cov(draws, common)[0, 1]
    assert np.ravel([found.mean, found.std, found.common]) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("z", [-12, -1, 0.5, 8])
def test_a_level_under_a_limit_is_a_truncated_gaussian(z):
    truth = stats.truncnorm(-np.inf, z, -100, 5)
    assert below(np.float64(-100), 5, -100 + 5 * z) == pytest.approx((truth.mean(), truth.std()))


@pytest.mark.parametrize(("technology", "measured_db"), [("LoRa", 0), ("4g", -31)])
def test_priors_give_the_stated_link_budget(technology, measured_db):
    found = maps.plan(listing((0, 0), height=60, eirp=40), **FLAT | {"technology": technology}).query(PLACES)
    decades = np.log10(np.hypot(np.hypot(*PLACES.T), 58.5) / 100)
    free_space_db = 20 * np.log10(4 * np.pi * 100 * 868e6 / 3e8)
    assert found["value_db"].to_numpy() == pytest.approx(
        40 + measured_db - free_space_db - 8 + 3 - 30 * decades, abs=0.05
    )
    assert found["std_db"].to_numpy() == pytest.approx(np.sqrt(8**2 + 4**2 + 8**2 + (5 * decades) ** 2), abs=0.02)
    assert not found["measured"].any()


def test_a_site_is_not_altered_by_the_others_in_its_list():
    near = {"eirp": 30, "freq": 433, "height": 10}
    alone = maps.plan(listing((0, 0), **near), **FLAT)
    among = maps.plan(pd.concat([listing((0, 0), **near), listing((20e3, 0), (30e3, 0), id=["a", "b"])]), **FLAT)
    pd.testing.assert_frame_equal(alone.query(PLACES), among.query(PLACES), atol=0.02)


def test_masts_fade_apart_and_sectors_together():
    alone, sectors, masts = (
        maps.plan(listing(*xy), **FLAT).query([0, 3000]) for xy in ([(0, 0)], [(0, 0), (0, 0)], [(-50, 0), (50, 0)])
    )
    assert sectors["value_db"][0] == alone["value_db"][0]
    own_db = np.sqrt(4**2 + 8**2 / 2)
    assert masts["value_db"][0] - alone["value_db"][0] == pytest.approx(own_db / np.sqrt(np.pi), abs=0.05)


def test_the_order_of_a_list_changes_nothing():
    sites = listing(*np.random.default_rng(0).uniform(-2000, 2000, (5, 2)))
    pd.testing.assert_frame_equal(*(maps.plan(own, **FLAT).query(PLACES) for own in (sites, sites[::-1])))


def test_a_ridge_casts_a_shadow_and_the_plan_ends_with_the_terrain(tmp_path):
    found = maps.plan(listing((0, 0)), write_ridge(tmp_path / "ridge.tif"), **FLAT)
    behind, open_ground, beyond = found.query([[3000, 0], [-3000, 0], [-4500, 0]])["value_db"]
    assert behind < open_ground - 15
    assert np.isnan(beyond)
    assert found.notes == ["the plan ends where the terrain does, within the sites' radius"]
    assert "1 of the sites lie off" in found.with_sites(listing((5000, 0))).notes[0]


def test_a_stray_site_spoils_nothing_and_a_list_of_them_is_refused(tmp_path):
    terrain, stray = write_ridge(tmp_path / "ridge.tif"), listing((9e6, 0), id="stray")
    alone = maps.plan(listing((0, 0)), terrain, candidates=stray, **FLAT)
    pd.testing.assert_frame_equal(
        alone.query([3000, 0]), alone.with_sites(pd.concat([listing((0, 0)), stray])).query([3000, 0])
    )
    assert (alone.candidates["gain_km2"][0], alone.notes[-1][:30]) == (0, "1 of the candidates lie off th")
    with pytest.raises(ValueError, match="does not cover the sites"):
        alone.with_sites(stray)


def test_a_plan_keeps_within_its_area_and_radius():
    found = maps.plan(listing((0, 0)), within=shapely.Polygon([(0, 0), (9000, 0), (9000, 9000)]), **FLAT)
    assert total(found.summary(), "area_km2") == pytest.approx(np.pi * 25 / 8, rel=0.06)


def test_the_default_radius_holds_the_covered_ground():
    found = maps.plan(listing((0, 0), eirp=0), technology="WiFi")
    radius_m = found.summary()["radius_m"]
    assert radius_m < 2000
    assert 0.01 < found.query([0.98 * radius_m, 0])["probability"][0] < 0.15


def test_many_sites_take_no_more_memory_than_a_few():
    peaks = []
    for count in 3, 3, 60:
        sites = listing(*np.random.default_rng(0).uniform(-200, 200, (count, 2)))
        tracemalloc.start()
        maps.plan(sites, **FLAT | {"resolution": 50})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    ("columns", "eirp_dbm"),
    [
        ({"EIRP (dBm)": 40}, 40),
        ({"eirp_w": 100}, 50),
        ({"eirp": "1,000 W"}, 60),
        ({"ERP": "1 kW"}, 62.15),
        ({"EIRP (dBW)": 10, "power": 1}, 40),
        ({"Power (W)": 20, "azimuth": 90}, 60.01),
        ({"tx_power_dbm": "14 dBm"}, 17),
        ({"power": "500mW", "gain": "6 dBi"}, 32.99),
        ({"Tx Power": 20, "Antenna gain (dBd)": 5}, 27.15),
        ({"RS power": 15}, None),
        ({"power": ""}, None),
    ],
)
def test_powers_are_read_in_their_units(tmp_path, columns, eirp_dbm):
    pd.DataFrame([{"id": "a", "lat": 47.25, "lon": 11.5} | columns]).to_csv(tmp_path / "sites.csv", index=False)
    [entry], _ = read_entries(tmp_path / "sites.csv", "EPSG:32632")
    assert entry.site.eirp_dbm == pytest.approx(eirp_dbm, abs=0.01)


def test_a_list_names_its_technology_and_what_is_assumed_is_said():
    sites = listing((0, 0), (500, 0), (900, 0), technology=["lorawan", "LoRa", "LTE"], eirp=[20, None, 60])
    found = maps.plan(sites, radius_m=1000)
    assert (found.threshold_db, found.sites["eirp_dbm"].tolist()) == (-137, [20, 20])
    assert [note[:33] for note in found.notes[:2]] == [
        "1 of the sites are in other netwo",
        "1 of the sites have no eirp_dbm, ",
    ]
    assert "LTE is assumed" in maps.plan(listing((0, 0)), radius_m=1000).notes[0]


@pytest.mark.parametrize(
    ("sites", "options", "message"),
    [
        (listing((0, 0), eirp=500), {}, "s0 has an EIRP of 500 dBm"),
        (listing((0, 0), height=-5), {}, "holds -5"),
        (listing((0, 0)), {"technology": "smoke"}, "technology must be one of"),
        (listing((0, 0)), {"radius_m": 0}, "radius_m must be"),
        (listing((0, 0)), {"resolution": 0.01}, "use a coarser resolution"),
        (listing((400, 400)), {"resolution": 1000, "radius_m": 100}, "no cell of 1000 m"),
        (listing((0, 0)), {"crs": "EPSG:4326"}, "does not count in metres"),
        (listing((0, 0)), {"operator": "A"}, "belong to a survey"),
        (listing((0, 0)), {"within": shapely.box(9e3, 0, 1e4, 1)}, "no ground"),
        (listing((0, 0), technology="LTE"), {}, "none of the sites is in the network LoRa"),
        (pd.DataFrame({"id": ["a"]}), {}, "position columns"),
    ],
)
def test_bad_input_is_named(sites, options, message):
    with pytest.raises(ValueError, match=message):
        maps.plan(sites, **FLAT | options)


def test_more_power_is_certain_though_the_level_is_not():
    change = change_of(listing((0, 0)), listing((0, 0), eirp=22))
    planes = change.tiles.at(PLACES)
    assert planes[:, :2] == pytest.approx(np.array([[6, 0]] * 3), abs=1e-3)
    assert set(planes[:, 2]) <= {BETTER, CLOSED}
    assert (change.before.query(PLACES)["std_db"] > 12).all()


def test_a_change_is_the_less_sure_the_further_an_antenna_moves():
    spreads = [change_of(listing((0, 0)), listing((x, 0))).tiles.at(PLACES)[1, 1] for x in (5, 50, 1000)]
    own_db = np.sqrt(4**2 + 8**2 / 2)  # the place's shadowing and the priors' error cancel
    assert spreads == pytest.approx(own_db * np.sqrt(2 * (1 - np.exp(-np.array([0.05, 0.5, 10])))), rel=0.05)


def test_a_higher_mast_gains_and_a_turned_one_loses_each_with_a_doubt():
    (gain, gain_std), (loss, loss_std) = (
        change_of(listing((0, 0), azimuth=0), listing((0, 0), **{"azimuth": 0} | own)).tiles.at(PLACES)[1, :2]
        for own in ({"height": 60}, {"azimuth": 65})
    )
    assert (gain, loss) == pytest.approx((3, -0.7 * 12), abs=0.05)
    assert gain_std == pytest.approx(np.sqrt(2 * 48 * (1 - np.exp(-0.3)) + (0.7 * 3) ** 2), rel=0.05)
    assert loss_std == pytest.approx(12 * np.hypot(0.3, 0.3 * 0.7), rel=0.05)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_change_is_the_difference_of_its_plans(is_named):
    before = listing((0, 0), (0, 0), (2000, 0), (0, 2000), azimuth=[0, 180, None, None])
    after = pd.concat([before.drop(2).assign(azimuth=[0, 120, None]), listing((-2000, 0), id="new")])[::-1]
    change = change_of(*(own if is_named else own.drop(columns="id") for own in (before, after)), radius_m=9000)
    assert [step.text for step in change.steps] == ["added", "azimuth_deg 180 to 120", "switched off"]
    expected = change.after.query(PLACES)["value_db"] - change.before.query(PLACES)["value_db"]
    assert change.tiles.at(PLACES)[:, 0] == pytest.approx(expected.to_numpy(), abs=0.5)
    summary = change.summary()
    gained = total(change.after.summary(), "covered_km2") - total(change.before.summary(), "covered_km2")
    assert total(summary, "gained_km2") - total(summary, "lost_km2") == pytest.approx(
        gained, abs=0.1 * total(summary, "lost_km2")
    )


def test_ground_that_only_one_plan_reaches_has_a_verdict_and_no_size():
    change = change_of(listing((0, 0), (30e3, 0)), listing((0, 0)))
    planes = change.tiles.at(np.array([[30.2e3, 0], [34.9e3, 0], [0, 0]]))
    assert planes[:2, [0, 2]].tolist() == [[-np.inf, OPENED], [0, SAME]]
    assert np.isnan(planes[2]).all()


def test_only_like_plans_that_differ_are_compared(tmp_path):
    first = maps.plan(listing((0, 0)), **FLAT)
    coarse = maps.plan(listing((0, 0), eirp=20), **FLAT | {"resolution": 500})
    assert maps.compare(first, coarse).tiles.at(PLACES)[:, 0] == pytest.approx(4, abs=1e-3)
    with pytest.raises(ValueError, match="the same sites"):
        maps.compare(first, first.with_sites(first.sites))
    with pytest.raises(ValueError, match="differ in their survey, terrain or network"):
        maps.compare(first, maps.plan(listing((9, 0)), write_ridge(tmp_path / "ridge.tif"), **FLAT))
    with pytest.raises(ValueError, match="two plans"):
        maps.compare(first, maps.Log(pd.DataFrame({"x": [0.0], "y": 0.0, "value_db": -90.0})))


def test_candidates_gain_what_adding_them_does():
    sites, places = (
        listing((0, 0)),
        listing((100, 0), (4000, 0), (4000, 0), id=["beside", "away", "strong"], eirp=[16, 16, 22]),
    )
    ranked = maps.plan(sites, candidates=places, **FLAT).candidates
    assert ranked["cell_id"].tolist() == ["strong", "away", "beside"]
    assert (ranked["gain_low_km2"] < ranked["gain_km2"]).all()
    assert (ranked["gain_km2"] < ranked["gain_high_km2"]).all()
    added = change_of(sites, pd.concat([sites, places[1:2]])).summary()
    assert ranked["gain_km2"][1] == pytest.approx(total(added, "gained_km2"), rel=0.05)
    assert total(added, "lost_km2") == 0


def test_a_route_ranks_the_candidates_along_it():
    places = listing((4000, 0), (-4000, 0), id=["east", "west"], eirp=[22, 16])
    found = maps.plan(listing((0, 0)), candidates=places, route=[[0, 0], [-8000, 0]], **FLAT)
    assert found.candidates["cell_id"].tolist() == ["west", "east"]
    assert 3 < found.candidates["gain_km"][0] < 8 - found.summary()["route"]["predicted"]["covered_km"]
    assert found.summary()["route"]["beyond_km"] == pytest.approx(3, abs=0.15)


def cells_of(plan):
    xy = np.vstack([centers for centers, _ in plan.tiles.batches()])
    return xy[~np.isnan(plan.tiles.flat[:, 0])]


def test_a_survey_sharpens_a_plan_and_most_where_it_went():
    hills, terrain, _, plan = surveyed()
    truth, found = hills.levels(hills.sites, xy := cells_of(plan)).max(axis=0), plan.query(xy)
    errors, measured = found["value_db"] - truth, found["measured"]
    blind = maps.plan(hills.sites, terrain, crs=CRS, **SETTINGS).query(xy)["value_db"] - truth
    assert (errors**2).mean() < 5**2 + 5**2 + 3**2  # the shadowing of one site, were the true law known
    assert 0.05 < measured.mean() < 0.3
    assert (errors[measured] ** 2).mean() < 0.7 * (errors[~measured] ** 2).mean() < 0.7 * (blind**2).mean()
    assert found["std_db"][measured].median() < 0.8 * found["std_db"][~measured].median()
    assert 0.8 < (abs(errors) < 1.645 * found["std_db"]).mean() < 0.97
    assert plan.summary()["measured"]["area_km2"] == pytest.approx(0.04 * measured.sum())


def test_a_surveys_holes_stay_holes_until_a_site_is_added():
    hills, _, database, plan = surveyed()
    holes = (xy := cells_of(plan))[database.query(xy).value_db == -np.inf]
    assert plan.query(holes)["probability"].max() < 0.05
    added = plan.with_sites(pd.concat([hills.sites, hills.listing(holes[:1] + 100, ["new"])])).query(holes[0])
    assert (added["cell_id"][0], added["probability"][0] > 0.9, added["measured"][0]) == ("new", True, False)


def test_a_built_site_that_was_never_heard_is_no_stronger_than_the_server():
    hills, terrain, database, plan = surveyed()
    place = (xy := cells_of(plan))[np.nanargmin(abs(database.query(xy).value_db + 105))]
    sites = pd.concat([hills.sites, hills.listing(place[None] + 150, ["silent"])])
    built, new = maps.plan(sites, terrain, database, logged_sites=sites, **SETTINGS), plan.with_sites(sites)
    assert (built.sites["state"].iloc[-1], new.sites["state"].iloc[-1]) == ("not heard", "new")
    assert built.query(place)["value_db"][0] < -98 < -85 < new.query(place)["value_db"][0]


def test_ground_is_no_longer_measured_once_its_server_changes():
    hills, _, database, plan = surveyed()
    before = plan.query(xy := cells_of(plan))
    name = before["cell_id"][before["measured"]].mode()[0]
    is_named, served = hills.sites["id"] == name, before["measured"] & (before["cell_id"] == name)
    louder, without = (
        plan.with_sites(hills.sites.assign(eirp=62 + 3 * is_named)),
        plan.with_sites(hills.sites[~is_named]),
    )
    assert louder.sites["state"][is_named].item() == "eirp_dbm 62 to 65"
    assert not louder.query(xy)["measured"][served].any()
    assert (louder.query(xy)["value_db"] - before["value_db"])[served].between(0.5, 3.05).all()
    assert not without.query(xy)["measured"][database.query(xy).cell_id == f"LTE/{name}"].any()
    assert f"count as switched off: LTE/{name}" in without.notes[-1]


def test_a_moved_site_is_calibrated_where_it_stood():
    hills, terrain, database, plan = surveyed()
    moved = hills.sites.assign(x=hills.sites["x"] + 1500 * hills.sites["id"].str.startswith("A"))
    found, xy = maps.plan(moved, terrain, database, logged_sites=hills.sites, **SETTINGS), cells_of(plan)
    pd.testing.assert_frame_equal(found.query(xy), plan.with_sites(moved).query(xy), atol=0.05)
    assert found.sites["state"][0] == "moved 1,500 m"
    with pytest.raises(ValueError, match="lists no transmitter of the log"):
        maps.plan(moved.assign(id="other"), terrain, database)


def test_what_was_measured_fades_with_a_move_and_to_the_offset_far_away():
    plan = surveyed()[3]
    propagation, antenna = plan.scene.propagation, plan.antennas[0]
    places = propagation.places(np.vstack([plan.planner.measurements.coverage.route, np.add(antenna.site[:2], 40e3)]))

    def residual(site):
        level = propagation.level(antenna._replace(site=site), places, np.arange(len(places.xy)))
        return level.mean - propagation.path_loss.mean_db(site.features(places.xy, propagation.surface))

    measured, moved = residual(antenna.site), residual(antenna.site._replace(x=antenna.site.x + 2000))
    path_loss = propagation.path_loss
    assert moved == pytest.approx(
        measured * path_loss.shared_std_db**2 / (path_loss.shadowing_std_db**2 + path_loss.site_std_db**2)
    )
    assert measured[-1] == pytest.approx(antenna.logged.joint.offset_db(antenna.logged.cell_id)[0])


def test_moving_a_site_back_brings_its_measurements_back():
    hills, _, _, plan = surveyed()
    moved, xy = plan.with_sites(hills.sites.assign(x=hills.sites["x"] + 500 * (hills.sites.index < 3))), cells_of(plan)
    there, back = (maps.compare(*plans).tiles.at(xy)[:, 0] for plans in ((plan, moved), (moved, plan)))
    assert np.sqrt(np.nanmean((there + back) ** 2)) < 0.5
