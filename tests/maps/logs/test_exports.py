"""Professional tools' exports: headings read as words, several signals in a row, and each technology's defaults."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.logs.headings import alias, read_heading
from made_up_logs import drives

FORMATS = Path(__file__).parents[2] / "data/faults/formats"


def report(log, **choice):
    db = maps.ChannelDatabase.build(log)
    return maps.summarize(db, maps.Coverage.of(db, **choice), False)


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("NR_UE_Nbr_RSRP_0", ("rsrp", "NR", True, 0)),
        ("RSRP (LTE detected) - 1", ("rsrp", "LTE", True, 1)),
        ("nr_servingbeam_ss_rsrp_1", ("rsrp", "NR", False, 1)),
        ("Physical cell identity (LTE pcell)", ("physicalcellidentity", "LTE", False, None)),
        ("4G RSSI signal", ("rssi", "LTE", False, None)),
        ("Active RSCP (dBm)(1)", ("rscp", "", False, 1)),
        ("Acme.Radio2000.Neighbour[3].RSRQ", None),
        ("AcmeNeighbour3RSRQ", ("rsrq", "", True, 3)),
        ("LTERSSI", ("rssi", "LTE", False, None)),
        ("RS SNR", ("rssnr", "", False, None)),
        ("PUSCH Throughput (Mbps)", ("uplink", "", False, None)),
        ("SC_Latitude", ("latitude", "", False, None)),
        ("Tx power", ("txpower", "", False, None)),  # a site's, and no level
        *((name, None) for name in ("RSRP threshold", "UL RSSI", "NRxRSRP", "Serving cell latitude", "site_lon")),
        *((name, None) for name in ("Battery level", "Time zone", "Ping time", "lateral", "DL bandwidth")),
    ],
)
def test_a_heading_is_read_as_words(name, reading):
    assert (read_heading(name)[:4] if alias(name) else None) == reading


@pytest.mark.parametrize("seed", range(5))
def test_the_order_case_and_separators_of_words_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        words = rng.permutation(["acme", "lte", "detected", "rsrp", "7", "dbm"])
        name = rng.choice(["_", " ", " - ", "/", ":"]).join(
            rng.choice([str.upper, str.lower, str.title])(own) for own in words
        )
        assert read_heading(name)[:4] == ("rsrp", "LTE", True, 7), name


@pytest.mark.parametrize(
    ("name", "servers", "neighbors"),
    [
        ("nemo_export.csv", ["LTE/11", "LTE/12", "LTE/13"], ["LTE/77"]),
        ("nr_ue_columns.csv", ["NR/101", "NR/102", "NR/103"], ["NR/7"]),
        ("azenqos_columns.csv", ["NR/101", "NR/102", "NR/103"], []),
        ("ns.gpkg", ["LTE/00101/256001"], ["LTE/00101/1300-11", "LTE/00101/1300-12"]),
    ],
)
def test_servers_and_neighbours(name, servers, neighbors):
    log = maps.read_log(FORMATS / name)
    serving = log.table.get("serving", pd.Series(True, log.table.index))
    assert [sorted(set(log.table["cell_id"][rows])) for rows in (serving, ~serving)] == [servers, neighbors]
    assert (log.unit, set(log.quantities.values()), log.no_service) == ("dBm", {"RSRP"}, None)


def test_a_neighbour_takes_its_full_id_and_further_beams_of_a_cell_are_left_out(read):
    header = "x,y,ECI,PCI_1,RSRP_1,SINR_1,PCI_2,RSRP_2,SINR_2,PCI_3,RSRP_3\n"
    table = read(header + "0,0,257,5,-80,9,5,-95,1,6,-90\n50,0,513,6,-70,8,5,-85,2,,\n").table
    rows = table[["cell_id", "value_db", "serving"]].to_numpy().tolist()
    assert rows == [["LTE/257", -80, True], ["LTE/513", -90, False], ["LTE/513", -70, True], ["LTE/257", -85, False]]
    assert table["SINR"][table["serving"]].tolist() == [9, 8]


def test_the_strongest_of_a_scanners_columns_serves(read):
    log = read(
        "x,y,PCI (detected) 1,RSRP (detected) 1,PCI (detected) 2,RSRP (detected) 2\n"
        + "".join(f"{x},0,1,-90,2,-87\n" for x in range(0, 90, 10))
    )
    assert maps.ChannelDatabase.build(log).query([40, 0]).cell_id[0] == "2"


def test_the_first_of_a_numbered_set_serves_and_the_rest_are_named(read):
    log = read("SC_Latitude,SC_Longitude,Active RSCP (dBm)(1),Active RSCP (dBm)(0)\n48,11,-99,-88\n")
    assert (log.table["value_db"].tolist(), log.quantities) == ([-88], {"": "RSCP"})
    assert "looks like a level: 'Active RSCP (dBm)(1)'" in log.notes[0]


def test_lte_and_nr_on_one_row_are_two_networks_however_they_are_loaded():
    path = FORMATS / "nsa_two_columns.csv"
    table, apart = pd.read_csv(path).dropna(), maps.ChannelDatabase.build(maps.read_log(path, value="LTE RSRP"))
    for db in maps.ChannelDatabase.build(maps.read_log(path)), apart.update(maps.read_log(path, value="SS-RSRP")):
        for technology, column in ("LTE", "LTE RSRP"), ("NR", "SS-RSRP"):
            found = db.query(lat=table["lat"], lon=table["lon"], technology=technology).value_db
            assert found.mean() == pytest.approx(table[column].mean(), abs=0.3)


def test_a_phone_on_nr_alone_is_not_read_twice(read):
    log = read("x,y,net_type,dbm,rsrp,ss_rsrp\n0,0,LTE,-80,-80,-100\n9,0,NR,-90,,-90\n20,0,GSM,-70,,\n")
    assert log.table[["technology", "value_db"]].to_numpy().tolist() == [
        ["LTE", -80],
        ["NR", -100],
        ["NR", -90],
        ["GSM", -70],
    ]


@pytest.mark.parametrize(
    ("header", "cells", "signals"),
    [
        ("CellID,Level,SecondCell_RSRP,SecondCell_PSC", "1,-80,-99,2", [("1", -80)]),
        ("CellID,Level,Acme RSRP,RSSI", "1,-80,-99,-50", [("1", -80)]),
        ("CellID,Acme RSRP,RSSI", "1,-80,-50", [("1", -80)]),
        ("pci_1,inst_rsrp_1,inst_rsrp_rx0_1", "1,-80,-90", [("1", -80)]),
        ("Cell ID,Carrier RSSI Antenna 1,Ref Signal - Received Power", "1,-50,-80", [("1", -80)]),
        (
            "Serving Cell Identity[1],Serving RSRP[1],Neighbor Cell Identity[1],Neighbor RSRP[1]",
            "1,-80,2,-90",
            [("1", -80), ("2", -90)],
        ),
        ("Technology,CellID,Level,NR RSRP,NR PCI", "LTE,1,-80,-99,2", [("LTE/1", -80), ("NR/2", -99)]),
        ("Technology,CellID,RSRP,SS-RSRP,NR PCI", "5G NSA,1,-80,-99,2", [("LTE/1", -80), ("NR/2", -99)]),
        (
            "System,PCI (pcell),RSRP (pcell),PCI (NR SpCell),RSRP (NR SpCell)",
            "LTE,,-80,2,-99",
            [("", -80), ("NR/2", -99)],
        ),
        ("net_type,cell_id,dbm,rscp", "UMTS,1,-80,-78", [("UMTS/1", -78)]),
    ],
)
def test_which_column_is_whose_level(read, header, cells, signals):
    table = read(f"x,y,{header}\n0,0,{cells}\n").table
    assert list(table[["cell_id", "value_db"]].itertuples(index=False, name=None)) == signals


def test_numbered_receivers_are_not_taken_for_neighbours(read):
    text = "x,y,SIM1 RSRP,SIM1 PCI,SIM2 RSRP,SIM2 PCI\n0,0,-80,1,-99,2\n"
    with pytest.raises(ValueError, match="ambiguous"):
        read(text)
    assert read(text, value="SIM2 RSRP").table[["cell_id", "value_db"]].to_numpy().tolist() == [["2", -99]]


def test_columns_that_look_useful_are_named_once_for_all_files(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.csv").write_text(f"x,y,rsrp,SectorId,Zeitstempel_clock\n{number},0,-80,7,5\n")
    notes = maps.read_log(tmp_path).notes
    assert len(notes) == 2
    assert ("and 2 more" in notes[0], "an id: 'SectorId'" in notes[0], "a time" in notes[1]) == (True,) * 3


def test_times_of_day_order_the_rows_but_do_not_age_them():
    db = maps.ChannelDatabase.build(log := maps.read_log(FORMATS / "nemo_export.csv"))
    assert (log.table["time"].iloc[0].time().isoformat(), maps.Coverage.of(db).dates) == ("09:10:00.250000", "")
    with pytest.raises(ValueError, match="no date"), pytest.warns(UserWarning, match="already holds"):
        db.update(log, half_life_days=9)


def test_a_workbook_counts_days_from_its_own_epoch():
    assert maps.read_log(FORMATS / "dates_1904.xlsx").table["time"][0] == pd.Timestamp("2026-03-14 10:00")


def test_uplinks_of_other_servers():
    log = maps.read_log(FORMATS / "helium_uplinks.ndjson")
    assert log.table.loc[1, ["lat", "cell_id", "time"]].tolist() == [10, "hot-b", pd.Timestamp("2026-03-02 10:00")]
    assert maps.read_log(FORMATS / "chirpstack_one_bad_fix").dropped == {"impossible position": 1}


def test_loras_level_is_the_signals_own_power():
    log = maps.read_log(FORMATS / "tts.jsonl")
    assert (log.table["value_db"].min(), log.table["RSSI"].min()) == (-137, -115)
    assert maps.read_log(FORMATS / "tts.jsonl", value="rssi").table["value_db"].min() == -115
    assert min(report(log, quantity=own)["samples_covered_share"] for own in (None, "snr")) > 0.9


@pytest.mark.parametrize("change", [("", ""), (",rx rssi", ""), (",", ";"), ("\n", "\r"), ("\n", ",\n\n")])
def test_meshtastics_firmware_writes_each_rssi_on_the_next_line(read, change):
    table = read((FORMATS / "mesh_firmware.csv").read_text().replace(*change)).table
    assert (len(table), *table["value_db"].iloc[[0, -1]]) == (120, -70, -129)


@pytest.mark.parametrize("without", [[], ["hop start"]])
def test_meshtastics_range_tests_are_direct(read, without):
    assert len(read(pd.read_csv(FORMATS / "mesh_android.csv").drop(columns=without).to_csv(index=False)).table) == 120
    with pytest.raises(ValueError, match="by way of another node"):
        maps.read_log(FORMATS / "mesh_android_relayed.csv")


@pytest.mark.parametrize(
    ("technology", "threshold_db"),
    [("LTE", -110), ("UMTS", -105), ("GSM", -100), ("WiFi", -75), ("BLE", -85), ("LoRa", -137)],
)
def test_each_technology_has_its_threshold_among_its_classes(technology, threshold_db):
    coverage = maps.Coverage.of(
        maps.ChannelDatabase.build(maps.Log(drives(1).assign(technology=technology), unit="dBm"))
    )
    assert coverage.threshold_db == threshold_db in coverage.classes.breaks


def test_wifi(read):
    assert report(maps.read_log(FORMATS / "wifi_dead_wing.csv"))["covered_share"] < 0.74
    log = maps.read_log(FORMATS / "ns_wifi.csv")
    assert [set(log.filtered(band=band).table["carrier"]) for band in ("5", "5GHz", "6")] == [
        {"36"},
        {"36"},
        {"5", "37"},
    ]
    assert read("x,y,bssid,rssi\n0,0,a,-60\n5,0,a,-127\n").dropped == {"filler value": 1}


def test_speed_tests_replace_idle_traffic():
    assert set(maps.read_log(FORMATS / "gnet.txt").table["throughput"].dropna()) == {40_000}


@pytest.mark.parametrize("name", ["provider_column.csv", "operator_case.csv"])
def test_one_network(name):
    assert len(maps.ChannelDatabase.build(maps.read_log(FORMATS / name)).networks) == 1


@pytest.mark.parametrize(
    ("first", "second"), [({"operator": "TESTNET"}, {"operator": "TestNet"}), ({}, {"technology": "WiFi"})]
)
def test_a_database_keeps_its_names_for_a_network(first, second):
    db = maps.ChannelDatabase.build(maps.Log(drives(1).assign(**first), unit="dBm"))
    assert list(db.update(maps.Log(drives(1, 1).assign(**second), unit="dBm")).networks.values()) == [600]


def test_cdmas_ids_and_wigles_placeholders(read):
    log = read("latitude,longitude,sid,nid,zone,bsid,signalStrength\n48,11,4139,65,1,2,-90\n")
    assert (log.table["cell_id"][0], log.unit) == ("CDMA/4139-65-2", "dBm")
    wigle = "MAC,CurrentLatitude,CurrentLongitude,RSSI,Type\n00101_2147483647_2147483647,48,11,-90,LTE\n"
    assert read(wigle).table["cell_id"][0] == ""
