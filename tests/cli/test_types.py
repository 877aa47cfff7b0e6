"""synth, train, recognize and link."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.ndimage import uniform_filter1d

from fastchan import link, phy
from link_references import combined_sinr

Y = phy.sound("EVA5-low", phy.SRS(), 6, 25, 1, impairments=phy.Impairments())


def test_synth_then_recognize(command):
    command(*["synth", "-o", "set.h5", "--slots", "40", "--snr", "10:30:10", "--impaired", "--seed", "3"])
    printed = command(*["recognize", "set.h5", "-o", "slots.csv", "-o", "accuracy.png"])
    table = pd.read_csv("slots.csv")
    assert len(table) == 600
    assert (accuracy := (table["type"] == table["true_type"]).mean()) > 0.9
    assert f"Accuracy: {accuracy:.2%}" in printed
    assert (table["snr_db"] - table["true_snr_db"])[:120].abs().mean() < 0.3
    assert Path("accuracy.png").stat().st_size > 10_000


def test_synth_on_a_cluster_is_identical(command):
    words = ["synth", "--types", "ETU70", "--slots", "6000", "--snr", "5", "--continuous", "--srs", "period_slots=2"]
    command(*words, "-o", "a.h5")
    command(*words, "-o", "b.h5", "--scheduler", "local")
    with h5py.File("a.h5") as a, h5py.File("b.h5") as b:
        np.testing.assert_array_equal(a["y"], b["y"])
    last = json.loads(command("recognize", "a.h5", "--continuous", "--json"))["slots"][-1]
    assert (last["type"], last["doppler_hz"]) == ("ETU70-low", pytest.approx(70, rel=0.1))


def test_train_then_use_the_model(command):
    command(*["synth", "-o", "set.h5", "--types", "AWGN,EVA5", "--slots", "300", "--snr", "20"])
    assert "Validation accuracy" in command(
        *[
            "train",
            "-o",
            "net.safetensors",
            "--compact",
            "--types",
            "AWGN,EVA5",
            "--epochs",
            "1",
            "--epoch-slots",
            "9000",
        ]
    )
    assert json.loads(command(*["recognize", "set.h5", "--model", "net.safetensors", "--json"]))["accuracy"] > 0.95
    rows = json.loads(
        command(
            *[
                "link",
                "--types",
                "AWGN,EVA5",
                "--snr",
                "10",
                "--slots",
                "400",
                "--policies",
                "known,recognized",
                "--model",
                "net.safetensors",
                "--json",
            ]
        )
    )
    assert [row["median_mcs"] for row in rows[::2]] == [row["median_mcs"] for row in rows[1::2]]
    command(*["train", "set.h5", "-o", "file.safetensors", "--network", "single", "--hidden", "32", "--epochs", "2"])
    command("synth", "-o", "impaired.h5", "--types", "AWGN,EVA5", "--slots", "5", "--snr", "20", "--jumps")
    assert "Accuracy" in command("recognize", "impaired.h5", "--model", "net.safetensors")
    for words in "recognize impaired.h5", "link --types AWGN,EVA5 --jumps":
        with pytest.raises(ValueError, match="for an ideal receiver"):
            command(*words.split(), "--model", "file.safetensors")
    command(*["synth", "-o", "wide.h5", "--slots", "1", "--snr", "0", "--num-rb", "32"])
    with pytest.raises(ValueError, match="layout needs"):
        command(*["recognize", "wide.h5", "--model", "file.safetensors"])


def test_a_users_arrays_in_any_common_form(command):
    np.save("full.npy", Y)
    np.save("squeezed.npy", Y[:, :, 0].astype(complex))
    savemat("matlab.mat", {"srs": Y[:, :, 0].transpose(3, 2, 1, 0), "note": "text"})
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["srs"] = np.ascontiguousarray(Y.T).view([("real", "f4"), ("imag", "f4")])
    savemat("struct.mat", {"log": {"note": "text", "uplink": {"srs": Y}}})
    with h5py.File("group.mat", "w", userblock_size=512) as file:
        file["log/srs"] = np.ascontiguousarray(Y.T).view([("real", "f4"), ("imag", "f4")])
    grid = np.zeros((6, 2, 14, 300), complex)
    grid[:, :, 12:, :192] = phy.receive("EVA5-low", phy.SRS(sequence_id=9), 6, 25, 1, impairments=phy.Impairments())
    np.save("grid.npy", grid)
    expected = pd.DataFrame(json.loads(command("recognize", "full.npy", "--json"))["slots"])
    assert (expected["type"] == "EVA5-low").all()
    for words in (
        "squeezed.npy",
        "matlab.mat --axes subcarrier,symbol,rx,slot",
        "new.mat",
        "struct.mat",
        "group.mat --variable log.srs",
        "grid.npy --grid --srs sequence_id=9",
    ):
        found = pd.DataFrame(json.loads(command("recognize", *words.split(), "--json"))["slots"])
        pd.testing.assert_frame_equal(found, expected, atol=0.1)


def test_a_damaged_text_beside_the_array_is_never_read(command):
    with h5py.File("noted.mat", "w", userblock_size=512) as file:
        file["srs"], file["notes"] = Y.T, ["a note"]
    content = bytearray(Path("noted.mat").read_bytes())
    entry = content.index(b"GCOL") + 16
    content[entry : entry + 512] = bytes(512)
    Path("noted.mat").write_bytes(content)
    assert json.loads(command("recognize", "noted.mat", "--json"))["counts"] == {"EVA5-low": len(Y)}


def test_tones_that_are_not_srs(command):
    indices = np.r_[-28:0, 1:29]
    h = phy.frequency_response("TDL-A50-20", np.arange(600) * 2e-3, indices * 312.5e3, seed=1, num_rx=3)[0, :, 0]
    np.save("wifi.npy", (h + 0.1 * np.random.default_rng(0).normal(size=(*h.shape, 2)) @ [1, 1j]).swapaxes(0, 1))
    words = "recognize wifi.npy --continuous --tones -28:-1,1:28 --spacing-khz 312.5 --period-ms 2 --json"
    last = json.loads(command(*words.split()))["slots"][-1]
    assert [last[key] for key in ("snr_db", "delay_spread_ns", "doppler_hz")] == pytest.approx([17, 50, 20], rel=0.15)
    printed = command(*words.replace("recognize", "link").replace("--continuous", "").split()[:-1])
    assert "every 2 ms, for data on 97 resource blocks" in printed
    assert 24 <= float(printed.partition("median ")[2].split()[0]) <= 28


def test_both_commands_say_what_they_found_and_share_their_period(command):
    crowding = phy.Impairments(other_users=1, skipped=0.1)
    y = phy.sound("EVA5-low", phy.SRS(), 200, 15, 1, continuous=True, impairments=crowding)
    np.save("cell.npy", y[:, [0, 1, 1]])
    for words in "recognize cell.npy --continuous -o out.csv", "link cell.npy -o out.csv":
        printed, table = command(*words.split()), pd.read_csv("out.csv")
        for finding in "every 1 ms", "other cyclic shifts", "counted as missing", "Left out rx 2,":
            assert finding in printed
        assert table["flags"].str.contains("other_users duplicate_antenna").mean() > 0.9


def test_independent_slots_get_a_verdict_as_a_whole(command):
    np.save("fast.npy", phy.sound("EVA300-low", phy.SRS(), 300, 15, 1))
    found = json.loads(command("recognize", "fast.npy", "--json"))
    assert (max(found["counts"], key=found["counts"].get), found["type"]) == ("EVA5-low", "unknown")


def test_link_gives_the_mcs_for_a_capture(command):
    srs = phy.SRS(52, 4, 1, spacing_hz=30e3, period_slots=10)
    y = phy.sound("AWGN", srs, 100, 12, 1, num_rx=1, continuous=True, impairments=phy.Impairments(per_occasion=True))
    np.save("capture.npy", y[:, 0, 0, 0])
    layout = "--num-rb 52 --comb 4 --num-symbols 1 --spacing-khz 30 --num-rx 1 --period-slots 10"
    printed, table = command("link", "capture.npy", "-o", "mcs.csv", *layout.split()), pd.read_csv("mcs.csv")
    setup = link.Link(srs, 1)
    best = np.flatnonzero(setup.schemes.needed_db(0.1) < 10 * np.log10(combined_sinr(10**1.2, 1, rx=1)))[-1]
    assert table["slot"].tolist() == list(range(8, 1000, 10))
    assert best - 2 <= table["mcs"].median() <= best
    assert f"MCS {table['mcs'].iloc[-1]} after the last of 100 SRS" in printed


def test_link_simulates_the_n78_cell(command):
    words = "link --n78 --period-slots 20 --types TDLA30-30 --snr 5 --slots 2000 --policies predictive --json"
    expected = link.compare("TDLA30-30", 5, 2000, seed=0, link=link.Link.n78(10), policies=["predictive"])
    assert json.loads(command(*words.split()))[0]["throughput_bps"] == pytest.approx(expected["throughput_bps"][0])


def test_link_writes_its_picture_rows_and_tables(command):
    printed = command(
        *[
            "link",
            "--types",
            "AWGN,EVA5",
            "--snr",
            "5,15",
            "--slots",
            "400",
            "-o",
            "l.png",
            "-o",
            "l.csv",
            "--tables",
            "t.csv",
        ]
    )
    assert printed.count("predictive") == 2
    assert (len(pd.read_csv("l.csv")), len(pd.read_csv("t.csv"))) == (20, 58)
    assert Path("l.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("synth -o a.h5 --types EXA5", "the profiles are"),
        ("synth -o a.h5 --snr 5:1", "--snr takes"),
        ("synth -o a.h5 --srs colour=3", "--srs takes"),
        ("recognize real.npy", "no complex array"),
        ("recognize short.npy", "does not fit this layout"),
        ("recognize nan.npy", "NaN, infinite or huge samples in slot 2"),
        ("link nan.npy", "NaN, infinite or huge samples in slot 2"),
        ("link smooth.npy --num-symbols 1", "does not show its SNR"),
        ("link nan.npy --snr 5", "--snr is for a simulation"),
        ("recognize grid.npy --grid", "ambiguous.*--axes subcarrier,symbol,rx,slot"),
        ("recognize short.npy --tones 1:50", "--tones needs --spacing-khz"),
        ("recognize text.mat", "damaged"),
        ("recognize two.mat", "--variable: a, b"),
        ("recognize text.h5", "not an HDF5"),
        ("recognize nan.npy --model text.h5", "damaged"),
        ("link -o f.csv --tables ./f.csv", "named for two outputs"),
        ("train -o a.safetensors --checkpoint a.safetensors", "named for two outputs"),
        ("train text.h5 -o a.safetensors --checkpoint text.h5", "is an input"),
        ("recognize nan.npy -o f.csv -o f.csv", "named for two outputs"),
    ],
)
def test_errors_name_the_cause(command, words, message):
    np.save("real.npy", Y.real)
    np.save("smooth.npy", uniform_filter1d(np.tile(Y[:, :, :, :1], (2, 1, 1, 1, 1)), 14))
    np.save("short.npy", Y[..., :50])
    np.save("nan.npy", np.where(np.arange(6).reshape(-1, 1, 1, 1, 1) == 2, np.nan, Y))
    np.save("grid.npy", np.ones((192, 2, 2, 200), np.complex64))
    savemat("two.mat", {"a": Y, "b": Y})
    for name in "text.mat", "text.h5":
        Path(name).write_text("some text")
    with pytest.raises(ValueError, match=f"^error: .*{message}"):
        command(*words.split())


def test_a_link_on_a_drop_needs_no_candidates(command):
    assert "one user's track" in command("link", "--types", "UMa-3.5GHz", "--snr", "10", "--slots", "300")
