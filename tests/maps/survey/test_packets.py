"""Packets that nothing heard, and those that only some gateways did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.survey.misses import links_of
from fastchan.maps.survey.records import records_of
from fastchan.maps.survey.survey import Survey
from made_up_packets import Network

VALLEY = Path(__file__).parents[2] / "data/faults/formats/lora_lost_packets.csv"
HOLE = np.arange(80, 92)


def sent(count=200, **columns):
    """Every packet of a tracker that goes east, 40 m and 5 s at a time, and is heard well."""
    numbers = np.arange(count)
    rows = {"time": 1.78e9 + 5 * numbers, "fcnt": numbers, "x_m": 40.0 * numbers, "y_m": 7.0, "gateway_id": "a"}
    return pd.DataFrame(rows | {"rssi": -95 + numbers * 3 % 7, "snr": 8}).assign(**columns)


@pytest.fixture
def read(tmp_path):
    def read(*tables, **options):
        for number, table in enumerate(tables):
            table.to_csv(tmp_path / f"{number}.csv", index=False)
        return maps.read_log([tmp_path / f"{number}.csv" for number in range(len(tables))], **options)

    return read


def holes(log):
    """The numbers of the packets that have rows without service."""
    return [] if log.no_service is None else sorted((log.no_service["x"] / 40).round(3))


def links(log):
    survey = Survey.of(records_of(log, log.crs, log.unit), log.crs)
    return links_of(survey.records_of(next(iter(survey.sizes))))


def test_a_valley_is_a_hole_in_the_map_and_fails_a_check():
    log = maps.read_log(VALLEY)
    db = maps.ChannelDatabase.build(log, 20)
    assert len(log.no_service) == 55
    assert "55 lost packets" in log.notes[0]
    assert (db.query(lat=[10.0041, 10.0041], lon=[-29.9927, -29.988]).value_db == -np.inf).tolist() == [True, False]
    assert maps.check(db).verdict == "fail"
    assert (table := links(log).table)["sent"].sum() - table["heard"].sum() == 55
    assert maps.read_log(VALLEY, outages=False).no_service is None


def relayed_by_b(table):
    return pd.concat([table, table.assign(gateway_id="b", time=table["time"] + 3, rssi=-110)])


@pytest.mark.parametrize(
    "saved",
    [
        lambda table: [table],
        lambda table: [table.sample(frac=1, random_state=0)],
        lambda table: [table.drop(columns="time").sample(frac=1, random_state=0)],
        lambda table: [table.assign(time=table["time"] // 60 * 60)],
        lambda table: [pd.concat([table, table])],
        lambda table: [relayed_by_b(table)],
        lambda table: [table[80:], table[:80], table[40:120]],
        lambda table: [table.assign(fcnt=(table["fcnt"] - 85) % 2**16)],
        lambda table: [table.assign(fcnt=table["fcnt"] + 2**16 - 85)],
        lambda table: [table.assign(fcnt=table["fcnt"] % 150)],
        lambda table: [table.rename(columns={"fcnt": "Seq No"})],
        lambda table: [table.assign(time=table["time"] + 30 * table["fcnt"].clip(79, 92))],
        lambda table: [pd.concat([table.assign(DevEUI="1"), sent(DevEUI="2", y_m=5000.0)])],
    ],
    ids=[
        *("plain", "shuffled", "untimed", "minutes", "repeated", "gateways", "files", "wrap", "32 bits"),
        *("reset", "seq", "by distance", "devices"),
    ],
)
def test_lost_packets_lie_where_they_were_sent(read, saved):
    assert holes(read(*saved(sent().drop(HOLE)))) == HOLE.tolist()


def test_lost_packets_keep_their_place_on_an_untimed_route(read):
    for table in (own := sent().drop(HOLE).drop(columns="time")), own[::-1]:
        assert (abs(np.diff(read(table).rows["x"])).round(3) == 40).all()


def late(table, seconds):
    return table.assign(time=table["time"] + seconds * (table.index > 85))


@pytest.mark.parametrize(
    "table",
    [
        sent().drop([20, 60, 61, 100, 130, 160, 180]),
        sent(400).drop(np.arange(100, 250)),
        sent(1000)[np.random.default_rng(0).random(1000) > 0.4],
        sent(fcnt=np.arange(200) % 85).drop(HOLE),
        late(sent(x_m=40.0 * np.r_[:86, 160:274]).drop(HOLE), 600),
        sent(x_m=40.0 * np.minimum(np.arange(200), 172 - np.arange(200))).drop(HOLE),
        sent(x_m=5.0, y_m=5.0 + np.arange(200) // 150 * 100).drop(HOLE),
        sent(x_m=np.where(np.isin(np.arange(200), HOLE), np.nan, 40.0 * np.arange(200))),
        sent(accuracy=np.where(np.isin(np.arange(200), HOLE), 900, 5)),
        pd.concat([sent(), sent(212, time=1.78e9 - 58 + 5 * np.arange(212), y_m=200.0)[12::5]]),
        sent().drop(HOLE).drop(columns=["gateway_id", "snr"]).rename(columns={"fcnt": "seq", "rssi": "rsrp"}),
    ],
    ids=[
        *("collisions", "too long", "filtered", "rejoined", "switched off", "turned back", "parked"),
        *("no fix", "poor fix", "unnamed devices", "a phone's lines"),
    ],
)
def test_other_gaps_are_no_holes(read, table):
    assert holes(read(table)) == []


def test_a_log_of_every_fifth_packet_has_lost_none(read):
    assert read(sent(1000)[::5]).notes == []


@pytest.mark.parametrize(("period_s", "scatter_m"), [(3600, 0), (60, 3)])
def test_a_fixed_sensor_keeps_its_losses(read, period_s, scatter_m):
    rng = np.random.default_rng(0)
    x, y = rng.normal(50, scatter_m, (2, 300))
    table = sent(300, time=1.78e9 + period_s * np.arange(300), x_m=x, y_m=y, rssi=-118, snr=-8)[rng.random(300) < 0.6]
    packets = maps.ChannelDatabase.build(read(table)).of_quantity("delivery").records.query("cell_id == ''")
    assert packets["value_db"].mean() == pytest.approx(len(table) / 3, abs=3)


def test_one_lost_packet_counts_at_the_fringe_alone(read):
    table = sent(rssi=np.linspace(-80, -120, 200).round(), snr=np.linspace(40, -20, 200).clip(max=8))
    assert holes(read(table.drop([30, 195]))) == [195]


def test_a_packet_that_another_gateways_file_has_is_not_lost(read):
    assert holes(read(sent().drop(HOLE), sent(gateway_id="b", rssi=-100)[86:100])) == HOLE[:6].tolist()


def uplink(layout, row):
    place, heard = {"latitude": 48.0, "longitude": 11 + row.x_m / 74_000}, {"rssi": row.rssi, "snr": 8}
    time = pd.Timestamp(row.time, unit="s").isoformat() + "Z"
    if layout == "v3":
        message = {
            "decoded_payload": place | {"counter": 7},
            "rx_metadata": [heard | {"gateway_ids": {"gateway_id": "a"}}],
        }
        return {
            "end_device_ids": {"device_id": "d"},
            "received_at": time,
            "uplink_message": message | {"f_cnt": row.fcnt},
        }
    if layout == "v2":
        metadata = {"time": time, "gateways": [heard | {"gtw_id": "a"}]}
        return {"dev_id": "d", "counter": row.fcnt, "payload_fields": place, "metadata": metadata}
    if layout == "chirpstack":
        return {"time": time, "fCnt": row.fcnt, "object": place, "rxInfo": [heard | {"gatewayId": "a"}]}
    return {"reported_at": time, "fcnt": row.fcnt, "decoded": {"payload": place}, "hotspots": [heard | {"id": "a"}]}


@pytest.mark.parametrize("layout", ["v3", "v2", "chirpstack", "helium"])
def test_uplinks_have_counters(tmp_path, layout):
    (path := tmp_path / "log.jsonl").write_text(
        "\n".join(json.dumps(uplink(layout, row)) for row in sent().drop(HOLE).itertuples())
    )
    np.testing.assert_allclose(maps.read_log(path).no_service["lon"], 11 + 40 * HOLE / 74_000)


def test_a_range_test_has_a_hole_only_where_no_sender_was_heard(read):
    def heard(sender, table):
        fixes = {"sender lat": 48.0, "sender long": 11.0, "rx lat": 48.0, "rx long": 11 + table["x_m"] / 74_000}
        rows = {"time": table["time"] + sender, "from": sender, "payload": "seq " + table["fcnt"].astype(str)}
        return pd.DataFrame(rows | fixes | {"rx rssi": table["rssi"]})

    first = heard(1, sent().drop(HOLE))
    assert len(read(first).no_service) == len(HOLE)
    assert read(pd.concat([first, heard(2, sent())])).no_service is None


def silent_places(db):
    return sorted((db.records["x"][db.records["value_db"] == -np.inf] / 40).round(3))


def test_an_update_finds_gaps_between_logs_and_withdraws_those_that_it_fills(read, tmp_path):
    table = sent().drop(HOLE)
    maps.ChannelDatabase.build(read(table[:80]), 40).save(tmp_path / "db.nc")
    db = maps.ChannelDatabase.load(tmp_path / "db.nc").update(read(table[80:]))
    assert silent_places(db) == HOLE.tolist()
    assert db.query([3400, 7]).value_db == -np.inf
    with pytest.warns(UserWarning, match="already holds all"):
        assert silent_places(db.update(read(table))) == HOLE.tolist()
    db.update(read(sent(gateway_id="b", rssi=-100)[83:88]))
    assert silent_places(db) == [80, 81, 82, 88, 89, 90, 91]
    assert db.query([3400, 7]).value_db > -110


def test_an_update_takes_no_filtered_stretch_for_a_hole(read):
    log = read(sent(channel=np.where(np.isin(np.arange(200), HOLE), 2, 1))).filtered(carrier=1)
    db = maps.ChannelDatabase.build(log, 40).update(read(sent(time=1.79e9 + 5 * np.arange(200), y_m=900.0)))
    assert silent_places(db) == []


@pytest.mark.parametrize("sensitivity_db", [-124, -136])
def test_links_count_every_packet_and_find_the_sensitivity_and_the_loss(read, sensitivity_db):
    network = Network(100, sensitivity_db=sensitivity_db, level_db=sensitivity_db + 18, loss=0.12)
    table = network.log(route := network.route())
    found, shuffled = links(read(table)), links(read(table.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(found.table, shuffled.table)
    assert found.table["heard"].sum() == len(table)
    assert found.table["sent"].sum() > 0.97 * 3 * len(route)
    np.testing.assert_allclose(list(found.sensitivity_db.values()), sensitivity_db, atol=1.5)
    assert found.loss == pytest.approx(0.12, abs=0.03)


def test_links_of_spots_need_no_counter_or_time(read):
    network = Network(101, gateways=6, level_db=-112, loss=0.1)
    table = network.log(np.random.default_rng(0).uniform(0, 4000, (150, 2)).repeat(6, axis=0))
    found = links(read(table.drop(columns=["time", "fcnt"]).sample(frac=1, random_state=0)))
    most = table.groupby(["x_m", "gateway_id"]).size().groupby("x_m").max()
    assert found.table.groupby("x")["sent"].agg(["min", "max"]).to_numpy().T.tolist() == [most.tolist()] * 2
    assert len(found.table) == 6 * len(most)
    assert found.loss == pytest.approx(0.1, abs=0.03)


def test_a_gateway_that_was_off_missed_nothing_and_one_in_shadow_did(read):
    def missed(levels):
        heard = sent(gateway_id="b", rssi=levels).drop(np.arange(70, 130))
        table = links(read(pd.concat([sent(), heard]))).table
        return (table["sent"] - table["heard"]).sum()

    assert missed(-90) == 0
    assert missed(-135 + abs(np.arange(200) - 100).clip(30) - 30) == 60


def test_a_lone_gateway_was_off_if_another_pass_was_heard_there(read):
    again = sent(time=1.79e9 + 5 * np.arange(200), y_m=12.0)
    assert (table := links(read(sent().drop(HOLE), again)).table)["sent"].sum() == table["heard"].sum()


def test_far_pairs_are_left_out(read):
    far = sent(time=1.79e9 + 5 * np.arange(200), y_m=90_000.0, gateway_id="c")
    table = links(read(relayed_by_b(sent()), far)).table
    assert len(table) == 600


def test_logs_that_do_not_show_misses_have_no_links(read):
    assert links(read(sent(gateway_id=np.where(np.arange(200) < 100, "a", "b")))) is None
    assert links(read(sent().drop(columns="fcnt"))) is None
    assert links(read(relayed_by_b(sent()), scans=False)) is None
    assert links(read(relayed_by_b(sent()).drop(columns=["fcnt", "snr"]).assign(technology="wifi"))) is None


def test_a_gateway_without_an_id_is_of_the_same_network(read):
    log = read(sent(gateway_id=np.where(np.arange(200) % 9, "a", ""), snr=-5))
    assert set(log.table["technology"]) == {"LoRa"}
    assert log.table["value_db"].max() == -94


def test_a_senders_own_log_counts_each_unanswered_packet_once(read):
    table = sent()
    table.loc[[20, 50, *HOLE], ["rssi", "snr", "gateway_id"]] = np.nan
    assert holes(log := read(table)) == HOLE.tolist()
    assert (own := links(log).table)["sent"].sum() - own["heard"].sum() == 2 + len(HOLE)
