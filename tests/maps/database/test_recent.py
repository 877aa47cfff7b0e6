"""`query(recent=...)`, on drives that the database was not given."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.database import forecast
from fastchan.maps.logs import recent as recent_rows
from fastchan.maps.spatial.projection import unproject
from made_up_towns import Town

CRS, ORIGIN = "EPSG:32633", [600_000, 5_340_000]
TOWN = Town(5, blocks=(8, 6))
WAY = TOWN.route(np.random.default_rng(0), 24)


def drive(number, **options):
    """With the columns of a file."""
    table = TOWN.drive(number, xy=WAY, **{"pass_db": 3.0} | options)
    lat, lon = unproject(table[["x_m", "y_m"]] + ORIGIN, CRS)
    return table.drop(columns=["x_m", "y_m"]).assign(lat=lat, lon=lon, technology="4G")


def log_of(table, folder):
    table.to_csv(folder / "log.csv", index=False)
    return maps.read_log(folder / "log.csv")


def build(drives, folder):
    return maps.ChannelDatabase.build(log_of(pd.concat(drives), folder))


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    return build(map(drive, range(8)), tmp_path_factory.mktemp("given"))


def at(table, rows):
    return {name: table[name].to_numpy()[rows] for name in ("lat", "lon")}


def ahead(db, drives, lag, column="rsrp", every=4, **choice):
    """For rows `lag` after the last that was given."""
    rows = []
    for table in drives:
        for row in range(0, len(table) - lag, every):
            place, truth = at(table, [row + lag]), table.iloc[row + lag]
            answer, alone = db.query(**place, recent=table[: row + 1], **choice), db.query(**place, **choice)
            low, high = answer.interval()
            errors = np.array([answer.value_db[0], alone.value_db[0], table[column].iloc[row]]) - truth[column]
            right = [own.cell_id[0] == f"LTE/{truth['cell_id']}" for own in (answer, alone)]
            rows.append([*errors**2, low[0] <= truth[column] <= high[0], answer.std_db[0] / alone.std_db[0], *right])
    names = ["recent", "map", "last", "inside", "spread", "server", "map_server"]
    means = pd.DataFrame(rows, columns=names, dtype=float).mean()
    means[:3] **= 0.5
    return means


def same(first, second):
    np.testing.assert_allclose(first[:2], second[:2], atol=2e-3, rtol=1e-4)
    assert list(first.cell_id) == list(second.cell_id)


@pytest.mark.parametrize(("lag", "most"), [(1, 0.8), (5, 0.85), (120, 1.0)])
def test_it_beats_the_map_and_the_last_reading_with_honest_intervals(db, lag, most):
    found = ahead(db, map(drive, range(20, 25)), lag)
    assert found["recent"] < most * min(found["map"], found["last"])
    assert 0.84 < found["inside"] < 0.96
    assert found["spread"] < most + 0.1
    assert found["server"] >= found["map_server"] - 0.01


def test_a_pass_keeps_to_the_servers_of_the_passes_that_it_resembles(tmp_path):
    """Each stretch has a server on each of two bands, and on every other stretch one band is 12 dB weaker."""

    def banded(number):
        table, stretch = drive(number, pass_db=0.5), np.arange(len(WAY)) // 20
        weaker_db = 12 * (number % 2) * (stretch % 2)
        return table.assign(rsrp=table["rsrp"] - weaker_db, cell_id=(100 * (1 + number % 2) + stretch).astype(str))

    found = ahead(build(map(banded, range(8)), tmp_path), map(banded, (20, 21)), 20)
    assert found["recent"] < 0.7 * found["map"]


def test_the_present_server_is_named_just_ahead_and_the_maps_far_ahead(db):
    table = drive(20)[:100].assign(cell_id="new")
    assert list(db.query(**at(drive(20), [99, 200]), recent=table).cell_id) == [
        "new",
        db.query(**at(drive(20), [200])).cell_id[0],
    ]


def test_nothing_is_carried_ahead_where_the_databases_passes_show_that_errors_do_not_last(tmp_path):
    def noisy(number):
        table = drive(0)
        noise = np.random.default_rng(number).normal(0, 4, len(table)).round()
        return table.assign(rsrp=table["rsrp"] + noise, time=table["time"] + pd.Timedelta(days=number))

    db = build(map(noisy, range(6)), tmp_path)
    found = ahead(db, map(noisy, (20, 21)), 2)
    assert found["recent"] < 1.01 * found["map"]
    # Nor do chance correlations add up to a weight, as they would in plain least squares.
    place, rows = at(drive(0), range(101, 200)), noisy(20)[:100]
    shifts = db.query(**place, recent=rows.assign(rsrp=rows["rsrp"] + 10)).value_db - db.query(**place).value_db
    assert abs(shifts).mean() < 0.075


def test_one_drive_in_the_database_is_enough(tmp_path):
    table = drive(0)[:60]
    db, later = build([table], tmp_path), table[:30].assign(rsrp=table["rsrp"] - 10)
    change = db.query(**at(table, [31, 59]), recent=later).value_db - db.query(**at(table, [31, 59])).value_db
    assert -10 < change[0] < -3 < change[1] < 0


def test_a_log_of_handovers_leaves_the_map_as_it_is(db):
    table = drive(20).assign(rsrp=lambda own: own["rsrp"] - 10)
    handovers = table[table["cell_id"] != table["cell_id"].shift()]
    place = at(table, handovers.index[-1:])
    assert abs(db.query(**place, recent=handovers).value_db - db.query(**place).value_db) < 0.5
    assert db.query(**place, recent=table[: handovers.index[-1] + 1]).value_db < db.query(**place).value_db - 5


@pytest.mark.parametrize(
    ("quantity", "column", "factor"), [("sinr", "sinr", 1), ("throughput", "dl_throughput_mbps", 1e3)]
)
def test_other_quantities(db, tmp_path, quantity, column, factor):
    table, place = drive(20), at(drive(20), [101])
    means = []
    for share in 0.5, 1.0:
        rows = table[:100].assign(**{column: share * abs(table[column]) + 2})
        answer = db.query(**place, recent=rows, quantity=quantity)
        same(answer, db.query(**place, recent=log_of(rows, tmp_path), quantity=quantity))
        means.append(answer.value_db[0] / factor)
    assert 0 < means[0] < means[1] < 100
    with pytest.raises(ValueError, match="recent has no column of"):
        db.query(**place, recent=log_of(table.drop(columns=column), tmp_path).table, quantity=quantity)


def test_every_form_of_the_same_rows_gives_the_same(db, tmp_path):
    table, place = drive(20)[:300], at(drive(20), [299, 302, 310])
    expected, log = db.query(**place, recent=table), log_of(table, tmp_path)
    node, cell = table["cell_id"].str.split("-", expand=True).T.to_numpy().astype(int)
    neighbors = table.assign(cell_id="9-9", rsrp=table["rsrp"] - 7)
    forms = [
        log,
        log.table,
        log.table.drop(columns=["lat", "lon"]),
        table.sample(frac=1, random_state=0),
        pd.concat([table[150:], table[:150]]),
        table.assign(time=table["time"].astype(str)).sample(frac=1, random_state=0),
        table.assign(time=table["time"].astype("int64"))[::-1],
        table.drop(columns="cell_id").assign(Node=node, CellID=cell.astype(float)).rename(columns={"lat": "Latitude"}),
    ]
    for form in forms:
        same(db.query(**place, recent=form), expected)

    short, expected = table[-30:], db.query(**place, recent=table[-30:])
    later = short.assign(time=short["time"] + pd.Timedelta(1, "ms"), rsrp=-60.0)
    others = [
        neighbors[-30:],
        later.assign(technology="NR"),
        later.assign(rsrp=np.nan),
        later.assign(rsrp=2147483647),
        later.assign(lat=np.nan),
        later.assign(serving=False),
    ]
    for other in others:
        same(
            db.query(
                **place,
                recent=pd.concat([short.assign(serving=True), other.assign(serving=other.get("serving", True))]),
            ),
            expected,
        )
    same(db.query(**place, recent=short.drop(columns="time")), expected)


def test_a_long_pass_is_not_read_or_sorted(db, monkeypatch):
    table = drive(20)[:300]
    rows = table.iloc[np.r_[np.zeros(100_000, int), :300]]
    expected, sizes = db.query(**at(table, [299]), recent=table), []
    for name in "argsort", "lexsort", "asarray":
        own = getattr(np, name)
        monkeypatch.setattr(
            recent_rows.np, name, lambda a, *rest, own=own, **k: sizes.append(np.size(a)) or own(a, *rest, **k)
        )
    same(db.query(**at(table, [299]), recent=rows), expected)
    assert 0 < max(sizes) < 2000


def test_many_places_at_once_are_as_each_alone(db, monkeypatch):
    table = drive(20)
    each = [db.query(**at(table, [row]), recent=table[:100]) for row in range(95, 106)]
    monkeypatch.setattr(forecast, "_BLOCK", 4)
    same(
        db.query(**at(table, range(95, 106)), recent=table[:100]),
        type(each[0])(*map(np.concatenate, zip(*each, strict=True))),
    )


def test_the_answer_is_for_the_phone_of_the_pass(tmp_path):
    def by(phone, number):
        return drive(number).assign(device=phone, rsrp=lambda own: own["rsrp"] + 8 * (phone == "B"))

    db = build([by("AAB"[number % 3], number) for number in range(6)], tmp_path)
    place = at(drive(20), [101, 250])
    offset = db.query(**place, phone="B").value_db - db.query(**place).value_db
    first, second = (db.query(**place, recent=by(phone, 20)[:100]).value_db for phone in "AB")
    assert offset.min() > 4
    assert second[0] - first[0] == pytest.approx(8, abs=1.5)
    np.testing.assert_allclose(
        db.query(**place, recent=by("B", 20)[:100], phone="A").value_db, second - offset, atol=1e-3
    )


def test_unknown_ground_stays_unknown_and_no_rows_leave_the_map(db):
    table, place = drive(20), {"lat": [drive(20)["lat"][50], 10], "lon": [drive(20)["lon"][50], 15]}
    answer = db.query(**place, recent=table[:50])
    assert np.isfinite(answer[:2]).tolist() == [[True, False]] * 2
    assert answer.cell_id[1] is None
    for rows in table[:0], pd.DataFrame(), table.assign(rsrp=np.nan), table.assign(lat=40.0):
        same(db.query(**place, recent=rows), db.query(**place))


def test_what_is_learned_is_not_stored_and_follows_an_update(tmp_path):
    db, choice = build(map(drive, range(2)), tmp_path), at(drive(20), [105]) | {"recent": drive(20)[:100]}
    before = db.query(**choice)
    db.update(log_of(pd.concat(map(drive, range(2, 5))), tmp_path)).save(tmp_path / "db.nc")
    same(db.query(**choice), maps.ChannelDatabase.load(tmp_path / "db.nc").query(**choice))
    assert db.query(**choice).std_db != before.std_db


def test_bad_input(db, tmp_path):
    table = drive(20)[:50]
    log = log_of(table, tmp_path)
    cases = {
        "must be a log": [[48.2, 16.3, -90]],
        "needs lat and lon": table.drop(columns="lat"),
        "no column of RSRP": table.rename(columns={"rsrp": "rssi"}),
        "no column of RSRP;": replace(log, quantities={"LTE": "RSSI"}),
        "local metres": replace(log, crs=None, table=log.table.drop(columns=["lat", "lon"])),
        "look like degrees": table.rename(columns={"lon": "x", "lat": "y"}),
    }
    for message, rows in cases.items():
        with pytest.raises(ValueError, match=message):
            db.query(**at(table, [49]), recent=rows)
    with pytest.raises(ValueError, match="leave out cell_ids"):
        db.query(**at(table, [49]), recent=table, cell_ids=table["cell_id"][0])
