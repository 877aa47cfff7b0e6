"""Quantities other than the level, their units, and the layouts and dates that came with them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import maps

DATA = Path(__file__).parents[2] / "data"
FAULTS = DATA / "faults"


def test_known_quantities_are_kept_beside_the_level():
    log = maps.read_log(DATA / "logs/gnettrack.txt")
    assert log.table[log.measured].iloc[0].to_dict() == {"RSSI": -61, "SINR": 9, "RSRQ": -11}
    assert log.table[["band", "operator_name"]].iloc[0].tolist() == ["L3", "TestNet"]


@pytest.mark.parametrize(
    ("heading", "cell", "options", "name", "expected"),
    [
        ("DL_bitrate", "18255", {}, "throughput", 18255),
        ("Download (Mbps)", "18.5", {}, "throughput", 18500),
        ("throughput_kbps", '"18,255.0"', {}, "throughput", 18255),
        ("Upload [MB/s]", "2", {}, "uplink", 16000),
        ("throughput", "18.5", {"quantity": "throughput", "unit": "Mbit/s"}, "throughput", 18500),
        ("RTT (s)", "0.04", {}, "latency", 40),
        ("ping_ms", "40", {}, "latency", 40),
        ("Speed (km/h)", "350", {"quantity": "speed"}, "Speed (km/h)", 350),
        ("Speed", "350", {"quantity": "4", "unit": "km/h"}, "Speed (km/h)", 350),
    ],
)
def test_units(read, heading, cell, options, name, expected):
    log = read(f"lat,lon,rsrp,{heading}\n48.5,11.5,-90,{cell}\n48.5,11.501,-91,2147483647\n", **options)
    np.testing.assert_allclose(log.table[name], [expected, np.nan])


def test_a_rate_without_a_unit_is_not_guessed(read):
    text = "lat,lon,rsrp,throughput\n48,11,-90,18\n"
    assert "does not give its unit" in read(text).notes[0]
    assert read(text).measured == []
    with pytest.raises(ValueError, match="give one with --unit"):
        read(text, quantity="throughput")
    with pytest.raises(ValueError, match="no column holds the quantity 'cqi'; the logs have: RSRP"):
        read(text, quantity="cqi")


@pytest.mark.parametrize(
    ("options", "unit", "quantity", "value"),
    [
        ({"unit": "dBm"}, "dBm", None, 12),
        ({"unit": "Mbit/s"}, "kbit/s", "throughput", 12000),
        ({"quantity": "sinr"}, "dB", "SINR", 12),
    ],
)
def test_a_file_without_a_header(read, options, unit, quantity, value):
    log = read("48.1,11.1,12\n48.1,11.101,14\n", lat=1, lon=2, value=3, **options)
    assert (log.unit, log.quantities.get(""), log.table["value_db"][0]) == (unit, quantity, value)


def test_percent_keeps_its_unit_and_rxlev_steps_become_dbm():
    log = maps.read_log(FAULTS / "wifi_percent.csv")
    assert (log.unit, log.quantities, log.table["value_db"][0]) == ("%", {"WiFi": "quality"}, 93)
    log = maps.read_log(FAULTS / "tems_rxlev_steps.txt")
    assert (log.unit, log.table["value_db"].tolist()) == ("dBm", [-75, -80])


def test_a_missing_rate_is_no_loss_of_service(read):
    rows = "".join(f"48,{11 + i / 3000},{'' if 40 < i < 60 else 500}\n" for i in range(100))
    log = read("lat,lon,DL_bitrate\n" + rows)
    assert (log.no_service, log.dropped, log.unit) == (None, {"no value": 19}, "kbit/s")


def test_meshtastic():
    log = maps.read_log(FAULTS / "meshtastic.csv")
    assert (log.quantities, log.table["cell_id"].unique().tolist()) == ({"LoRa": "SINR"}, ["1234"])
    assert log.table.loc[1, ["lon", "value_db", "time"]].tolist() == [
        11.000538,
        5.96,
        pd.Timestamp("2026-03-14 10:00:01"),
    ]


def test_meshtastic_with_a_moving_sender_and_a_relay(read):
    table = pd.read_csv(FAULTS / "meshtastic.csv").rename(columns={"rx long": "sender long", "sender long": "rx long"})
    table.loc[3, "hop limit"] = 2
    log = read(table.to_csv(index=False))
    assert (log.table["lon"].nunique(), log.dropped) == (29, {"relayed": 1})


@pytest.mark.parametrize(("day_first", "day"), [(True, "2026-04-03"), (False, "2026-03-04")])
def test_the_order_of_day_and_month_can_be_given(day_first, day):
    assert maps.read_log(FAULTS / "day_month.csv", day_first=day_first).table["time"][0] == pd.Timestamp(f"{day} 10:00")
    assert "--day-first" in maps.read_log(FAULTS / "day_month.csv").notes[0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("time", ["46095.5", "46095.500011574"]),
        ("date,time", ["46095,0.5", "46095,0.500011574"]),
        ("date,time", ["46095,12:00:00", "46095,12:00:01"]),
    ],
)
def test_excels_serial_dates(read, header, cells):
    times = read(f"{header},lat,lon,rsrp\n" + "".join(f"{cell},48,11,-90\n" for cell in cells)).table["time"]
    assert times.tolist() == [pd.Timestamp("2026-03-14 12:00:00"), pd.Timestamp("2026-03-14 12:00:01")]


def test_seconds_since_midnight_are_no_serial_dates(read):
    assert "time" not in read("time,lat,lon,rsrp\n" + "".join(f"{46000 + i / 10},48,11,-90\n" for i in range(9))).table


@pytest.mark.parametrize(
    ("heading", "cell", "name", "value"),
    [
        ("Ping (sec)", "0.2", "latency", 200),
        ("rtt_us", "200000", "latency", 200),
        ("Ping", "1.2 s", "latency", 1200),
        ("Ping (s)", "20 ms", "latency", 20),
        ("Download", "1.5 Mbps", "throughput", 1500),
        ("App. Throughput DL \uff08Mbps\uff09", "1.5", "throughput", 1500),
        ("Jitter (ms)", "0", "Jitter (ms)", 0),
    ],
)
def test_units_as_tools_write_them(read, heading, cell, name, value):
    log = read(f"x,y,rsrp,{heading}\n1.5,1.5,-80,{cell}\n2.5,1.5,-81,{cell}\n", quantity=name)
    assert log.table[name].tolist() == pytest.approx([value] * 2)


@pytest.mark.parametrize(
    ("heading", "options", "message"),
    [("Ping (ticks)", {}, "does not give its unit"), ("Ping (s)", {"unit": "ms"}, "headed 'Ping")],
)
def test_a_doubtful_unit_is_refused(read, heading, options, message):
    with pytest.raises(ValueError, match=message):
        read(f"x,y,rsrp,{heading}\n1,1,-80,5\n", quantity="latency", **options)


@pytest.mark.parametrize(
    ("date", "day_first"), [("04/03/26 10:00", True), ("03/04/26 10:00", False), ("04-Mar-26 10:00:00", None)]
)
def test_years_of_two_digits(read, date, day_first):
    log = read(f"x,y,rsrp,time\n1,1,-80,{date}\n", day_first=day_first)
    assert log.table["time"].tolist() == [pd.Timestamp(2026, 3, 4, 10)]
