"""Locating masts and azimuths, and checking lists of sites, on made-up towns."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastchan import maps
from fastchan.maps.analysis.locating.masts import cells_of, masts_of
from fastchan.maps.analysis.locating.posterior import AZIMUTHS, Likelihood, turn_deg
from fastchan.maps.analysis.locating.sampling import draw_posterior
from fastchan.maps.output.site_layers import site_layers
from fastchan.maps.spatial.projection import project, unproject
from made_up_towns import Town
from varied_towns import VariedTown, listing_of

SMALL = (9, 5)  # blocks, under two masts


def build(table, crs=None, technology="", **options):
    table = table.rename(columns={"x_m": "x", "y_m": "y", "rsrp": "value_db"}).dropna(subset="value_db")
    table = table.assign(**{"technology": technology} | {name: table[name] for name in table})
    log = maps.Log(table, crs, "dBm", quantities={"": "RSRP"})
    return maps.ChannelDatabase.build(log, **options)


def errors(found, town):
    truth = listing_of(town).set_index("cell_id").loc[found["cell_id"]].reset_index()
    return found.assign(
        error=np.hypot(found["x"] - truth["x"], found["y"] - truth["y"]),
        turn=abs(turn_deg(found["azimuth_deg"] - truth["azimuth"].astype(float))),
    )


@cache
def small_town():
    town = Town(5, SMALL)
    return town, town.drives(2, turns=80)


def masts(table, **options):
    return {own.name: own.cell_ids for own in masts_of(cells_of(build(table, **options)), {})}


def test_the_sampler_gives_a_known_posterior_with_both_its_modes():
    def log_likelihood(points):
        return -(((abs(points[:, 0]) - 1.5) / 0.1) ** 2 + ((points[:, 1] - 2) / 0.5) ** 2) / 2

    draws = draw_posterior(log_likelihood, 3)
    assert (draws[:, 0] > 0).mean() == pytest.approx(0.5, abs=0.15)
    assert abs(draws[:, 0]).std() == pytest.approx(0.1, rel=0.2)
    np.testing.assert_allclose(draws[:, 1:].mean(axis=0), [1.6, 0], atol=0.15)
    np.testing.assert_allclose(draws[:, 1:].std(axis=0), [0.2**0.5, 1], rtol=0.15)


def test_the_heard_levels_have_the_likelihood_of_a_multivariate_t():
    x, y = np.mgrid[0:600:100, 0:600:100].reshape(2, -1)
    table = pd.DataFrame({"x": x, "y": y, "cell_id": "a", "rsrp": np.random.default_rng(0).normal(-90, 8, 36)})
    likelihood = Likelihood(masts_of(cells_of(build(table)), {})[0])
    likelihood.heard_weight = 0
    points = np.random.default_rng(1).normal(size=(20, AZIMUTHS + 1)) * np.r_[0, 0, np.ones(AZIMUTHS - 1)]
    excess = likelihood.levels - likelihood._gains_db(points.T, *(own.T for own in likelihood.antennas(points)))
    shape = likelihood._covariance(np.hstack([likelihood.x, likelihood.y])) + 24 * np.eye(36)
    assert np.ptp(likelihood(points) - stats.multivariate_t(shape=shape, df=20).logpdf(excess.T)) < 1e-3


def test_serving_cells_alone_beat_the_centroid_with_honest_radii_and_margins():
    parts = []
    for town in map(VariedTown, range(500, 506)):
        drives = town.drives(2).dropna()
        power = 10 ** (drives["rsrp"] / 10)
        sums = drives[["x_m", "y_m"]].mul(power, axis=0).assign(power=power).groupby(drives["cell_id"].str[:-2]).sum()
        found = errors(maps.locate_sites(build(drives)), town)
        centroids = sums[["x_m", "y_m"]].div(sums["power"], axis=0).loc[found["cell_id"].str[:-2]].to_numpy()
        parts.append(found.assign(centroid=errors(found.assign(x=centroids[:, 0], y=centroids[:, 1]), town)["error"]))
    cells = pd.concat(parts, keys=range(6), names=["town"]).reset_index("town")
    sites, aimed = cells.drop_duplicates(["town", "mast"]), cells.dropna(subset="turn")
    assert sites["error"].median() < 0.6 * sites["centroid"].median()
    assert (sites["error"] <= sites["radius_m"]).sum() >= stats.binom.ppf(0.01, len(sites), 0.9)
    assert (sites["error"] / sites["radius_m"]).median() > 0.25
    assert len(aimed) > 0.8 * len(cells)
    assert 0.85 < (aimed["turn"] <= aimed["azimuth_margin_deg"]).mean() < 0.995
    assert (cells.groupby(["town", "mast"])[["x", "y", "radius_m"]].nunique() == 1).all(axis=None)


def test_one_straight_road_cannot_tell_its_sides_apart():
    for seed in range(3):
        town = Town(seed, (6, 5))
        x, y = town.sites["1-1"][:2]
        road = np.column_stack([np.arange(0, 960, 12.0), np.full(80, y + 250)])
        found = errors(maps.locate_sites(build(town.drives(3, xy=road))), town).iloc[0]
        assert found["radius_m"] > max(found["error"], np.hypot(found["x"] - x, found["y"] - y - 500))


def test_an_omnidirectional_gateway_gets_no_azimuth():
    town = VariedTown(3, is_sectored=False)
    found = errors(maps.locate_sites(build(town.scan(0, turns=80), technology="LoRa")), town)
    assert found["azimuth_deg"].isna().all()
    assert (found["error"] <= found["radius_m"]).mean() > 0.7


def test_where_a_cell_was_not_heard_counts():
    x, y = np.mgrid[0:2000:50, 0:2000:50].reshape(2, -1)
    table = pd.DataFrame(
        {"x": x, "y": y, "rsrp": -90.0, "cell_id": np.where(np.hypot(x - 900, y - 900) < 300, "a", "b")}
    )
    among_others, alone = (
        maps.locate_sites(build(own), cell_ids="a")["radius_m"][0] for own in (table, table[table["cell_id"] == "a"])
    )
    assert among_others < alone / 2


def test_the_order_of_rows_and_saving_have_no_say(tmp_path):
    drives = small_town()[1]
    build(drives.sample(frac=1, random_state=0)).save(tmp_path / "db.nc")
    found = maps.locate_sites(maps.ChannelDatabase.load(tmp_path / "db.nc"))
    pd.testing.assert_frame_equal(found, maps.locate_sites(build(drives)))


def test_phones_are_levelled_first():
    drives = small_town()[1]
    other = drives.assign(rsrp=drives["rsrp"] - 12, device="b", time=drives["time"] + pd.Timedelta(days=9))
    cells = cells_of(build(pd.concat([drives.assign(device="a"), other[:1000]], ignore_index=True)))
    assert cells["1-1"].samples[:, 2].mean() == pytest.approx(
        cells_of(build(drives))["1-1"].samples[:, 2].mean(), abs=1
    )


@pytest.mark.parametrize(
    ("ids", "columns", "expected"),
    [
        (["5001-11", "5001-12", "5002-11"], {}, ["5001", "5002"]),
        (["1280267", "1280268", "1280523"], {"technology": "LTE"}, ["5001", "5002"]),
        (["1280267", "1280268", "1280523"], {"technology": "UMTS"}, None),
        (["6300-11", "6300-12", "6300-13"], {"carrier": "6300"}, None),
        (["300", "301", "302"], {}, None),
        (["AP-1", "AP-2", "AP-3"], {}, None),
    ],
)
def test_only_ids_that_show_a_node_share_a_mast(ids, columns, expected):
    table = pd.DataFrame({"x": np.arange(90) * 10.0, "y": 0.0, "rsrp": -90.0, "cell_id": np.repeat(ids, 30), **columns})
    assert list(masts(table)) == (expected or ids)


def test_two_operators_with_one_node_number_have_a_mast_each():
    drives = small_town()[1][:600].assign(technology="LTE")
    both = [drives.assign(operator=own, cell_id=own + "/" + drives["cell_id"], device=own) for own in "AB"]
    assert all(len({name[0] for name in ids}) == 1 for ids in masts(pd.concat(both, ignore_index=True)).values())
    assert maps.locate_sites(build(pd.concat(both, ignore_index=True)), operator="B")["cell_id"].str[0].eq("B").all()


def test_a_reused_id_is_located_where_most_of_it_is_and_its_other_entry_is_let_be(tmp_path):
    town, drives = small_town()
    far = drives[:300].assign(x_m=drives["x_m"] + 9000, time=drives["time"] + pd.Timedelta(days=9))
    both = pd.concat([drives, far], ignore_index=True)
    reused = far["cell_id"].mode()[0]
    site = town.sites[reused]
    (tmp_path / "sites.csv").write_text(f"id,x,y\npci,{site.x + 9000},{site.y}\n")
    found = maps.locate_sites(build(both.replace({reused: "pci"})), tmp_path / "sites.csv", cell_ids="pci").iloc[0]
    assert np.hypot(found["x"] - site.x, found["y"] - site.y) < found["radius_m"] < 500
    assert found["places_elsewhere"] > 0
    assert found["contradiction"] == ""


def test_a_list_groups_cells_but_does_not_place_them(tmp_path):
    town, drives = small_town()
    listing = listing_of(town).assign(x=lambda own: own["x"] + 3000, mast="one campus")
    listing.replace({"-": "x"}, regex=True).to_csv(tmp_path / "sites.csv", index=False)
    found = maps.locate_sites(build(drives.replace({"cell_id": {"-": "x"}}, regex=True)), tmp_path / "sites.csv")
    columns = ["x", "y", "radius_m", "azimuth_deg"]
    pd.testing.assert_frame_equal(found[columns], maps.locate_sites(build(drives))[columns])
    assert found["finding"].str.contains(r"about 3,000 m west of the listed position").all()


def test_wrong_entries_are_named_and_right_ones_are_not(tmp_path):
    town = Town(7)
    database, listing = build(town.drives(2)), listing_of(town).set_index("cell_id")
    listing.loc[["1-1", "1-2", "1-3"], "y"] += 300
    listing.loc["2-1", "azimuth"] -= 70
    listing.loc[["3-1", "3-2"], "azimuth"] = listing.loc[["3-2", "3-1"], "azimuth"].to_numpy()
    listing.loc[["4-1", "4-2", "4-3"], "azimuth"] = np.roll(listing.loc[["4-1", "4-2", "4-3"], "azimuth"], 1)
    listing.drop(index="5-1", columns="mast").to_csv(tmp_path / "sites.csv")
    found = maps.locate_sites(database, tmp_path / "sites.csv").set_index("cell_id")
    assert found.query("contradiction != ''").groupby("contradiction").apply(lambda own: list(own.index)).to_dict() == {
        "azimuth": ["2-1"],
        "position": ["1-1", "1-2", "1-3"],
        "swapped": ["3-1", "3-2", "4-1", "4-2", "4-3"],
    }
    assert "That is where 3-2 should point" in found.loc["3-1", "finding"]
    assert list(found["mast"]) == [name[0] for name in found.index]
    assert np.isnan(found.loc["5-1", "listed_distance_m"])


def test_azimuths_are_from_true_north_and_the_layers_from_the_grid(tmp_path):
    town, drives = small_town()
    crs, east = "EPSG:32661", 4_000_000  # at 90° east the pole lies along -x
    database = build(drives.assign(x_m=drives["x_m"] + east, y_m=drives["y_m"] + 2e6), crs)
    listing = listing_of(town).assign(azimuth=lambda own: (own["azimuth"] + 90) % 360)
    listing["lat"], listing["lon"] = unproject(listing[["x", "y"]].to_numpy() + np.array([east, 2e6]), crs)
    listing.drop(columns=["x", "y"]).to_csv(tmp_path / "sites.csv", index=False)
    found = maps.locate_sites(database, tmp_path / "sites.csv")
    assert (abs(turn_deg(found["azimuth_deg"] - listing["azimuth"])) < 30).all()
    assert (found["finding"] == "").all()

    layers, xy = site_layers(found, crs), project(found["lat"], found["lon"], crs)
    ways = np.array([shape.centroid.coords[0] for shape in layers["site_azimuths"]["geometry"]]) - xy
    np.testing.assert_allclose(turn_deg(np.degrees(np.arctan2(*ways.T)) + 90 - found["azimuth_deg"]), 0, atol=0.5)
    for circle, radius_m in layers["site_radii"][["geometry", "radius_m"]].to_numpy():
        assert circle.area == pytest.approx(np.pi * radius_m**2, rel=0.01)
    lengths = [line.length for line in layers["site_offsets"]["geometry"]]
    np.testing.assert_allclose(lengths, found["listed_distance_m"], atol=0.5)


def test_an_access_point_is_located_on_the_floor_where_it_is_strongest():
    x, y = np.mgrid[0:40:2, 0:30:2].reshape(2, -1)
    floors = [
        pd.DataFrame({"x": x, "y": y, "floor": floor, "rsrp": level - 15 * np.log10((x - at) ** 2 + (y - 9) ** 2 + 4)})
        for floor, level, at in (("1", -60, 30), ("2", -35, 11))
    ]
    found = maps.locate_sites(build(pd.concat(floors, ignore_index=True).assign(cell_id="ap"), technology="WiFi")).iloc[
        0
    ]
    assert np.hypot(found["x"] - 11, found["y"] - 9) < 2 < found["radius_m"] < 10


def test_a_cell_heard_once_is_somewhere_within_its_range():
    table = pd.DataFrame({"x": np.arange(40) * 10.0, "y": 0.0, "rsrp": -105.0, "cell_id": ["once"] + ["a"] * 39})
    assert 500 < maps.locate_sites(build(table), cell_ids="once")["radius_m"][0] < 20_000


def test_what_cannot_be_located_is_refused():
    drives = small_town()[1][:300]
    with pytest.raises(ValueError, match="which transmitter"):
        maps.locate_sites(build(drives.drop(columns="cell_id")))
    with pytest.raises(ValueError, match="no transmitter '9-9'"):
        maps.locate_sites(build(drives), cell_ids=["9-9"])
    with pytest.raises(ValueError, match="from levels"):
        maps.locate_sites(build(drives.rename(columns={"sinr": "SINR"})).of_quantity("sinr"))
    with pytest.raises(ValueError, match="expected a database"):
        maps.locate_sites(drives)
    with pytest.warns(UserWarning, match="taken to be from one"):
        assert len(maps.locate_sites(build(drives.drop(columns="cell_id"), technology="LoRa"))) == 1
