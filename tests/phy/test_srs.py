import json
from pathlib import Path

import numpy as np
import pytest

from fastchan import phy
from fastchan._backend import on_host
from fastchan.phy.srs.sequences import gold, srs_tables

DATA = Path(__file__).parents[1] / "data/3gpp"
VECTORS = json.loads((DATA / "srs.json").read_text())
RENAMED = {"ports": "num_ports", "symbols": "num_symbols", "period": "period_slots", "offset": "offset_slots"}


@pytest.mark.parametrize("name", VECTORS)
def test_the_standards_vectors(name):
    config = dict(VECTORS[name]["config"])
    scale = 2 ** config.pop("mu")
    radio_slot = 10 * scale * config.pop("frame") + config.pop("slot")
    aperiodic = config.pop("resource_type") == "aperiodic"
    srs = phy.SRS(spacing_hz=15e3 * scale, aperiodic=aperiodic, **{RENAMED.get(k, k): v for k, v in config.items()})
    slot = (radio_slot - srs.offset_slots) // srs.period_slots
    assert len(VECTORS[name]["expected"]) == srs.num_ports * srs.num_symbols
    for row in VECTORS[name]["expected"]:
        place = 0, row["port"], row["symbol"] - config["start_symbol"]
        assert srs.subcarriers(slot)[place].tolist() == row["k"]
        np.testing.assert_allclose(srs.pilots(slot)[place], np.array(row["re"]) + 1j * np.array(row["im"]), atol=1e-6)


def test_gold_sequences():
    for c_init, bits in json.loads((DATA / "gold.json").read_text()).items():
        assert gold(int(c_init), 64).tolist() == bits


def test_a_hopping_cycle_visits_every_band_once():
    for c_srs, row in enumerate(srs_tables()["bandwidth"]):
        for b_srs in 1, 2, 3:
            srs = phy.SRS(num_symbols=1, c_srs=c_srs, b_srs=b_srs, b_hop=0)
            starts = srs.first_subcarriers(np.arange(row[0] // srs.num_rb)).ravel()
            assert sorted(starts) == list(range(0, 12 * row[0], 12 * srs.num_rb))


@pytest.mark.parametrize("scale", [1, 2])
def test_hopping_restarts_with_the_frame_number(scale):
    srs = phy.SRS(num_symbols=1, c_srs=2, b_srs=1, b_hop=0, period_slots=5, offset_slots=3, spacing_hz=15e3 * scale)
    frames, slots = np.divmod(3 + 5 * np.arange(9000), 10 * scale)
    counter = (10 * scale * (frames % 1024) + slots - 3) // 5
    np.testing.assert_array_equal(srs.first_subcarriers(np.arange(9000)).ravel(), 48 * (counter % 3))


@pytest.mark.parametrize(("comb", "shifts"), [(2, 8), (4, 12), (8, 6)])
@pytest.mark.parametrize("ports", [2, 4])
def test_ports_are_orthogonal(comb, shifts, ports):
    for shift in range(shifts):
        srs = phy.SRS(comb=comb, num_ports=ports, cyclic_shift=shift)
        sent = np.zeros((ports, srs.carrier_subcarriers), complex)
        np.put_along_axis(sent, srs.subcarriers(0)[0, :, 0], srs.pilots(0)[0, :, 0], axis=1)
        np.testing.assert_allclose(sent @ sent.conj().T / srs.num_subcarriers, np.eye(ports), atol=1e-6)


@pytest.mark.parametrize("scale", [1, 2, 4, 8])
def test_symbol_times_use_the_real_prefixes(scale):
    layouts = [phy.SRS(num_symbols=1, start_symbol=s, spacing_hz=15e3 * scale) for s in range(14)]
    times = np.hstack([srs.times_s(np.arange(scale + 1)) for srs in layouts]).ravel()
    assert times[14 * scale] - times[0] == pytest.approx(1e-3, abs=1e-15)
    prefixes = np.full(14 * scale, 144 / scale)
    prefixes[[0, 7 * scale]] += 16
    np.testing.assert_allclose(times[: 14 * scale] * 30.72e6, np.cumsum(prefixes + 2048 / scale) - 2048 / scale)


def test_descrambling_what_was_received_gives_the_sounding(device):
    srs = phy.SRS(c_srs=9, b_srs=2, b_hop=0, hopping="group", n_shift=3, comb_offset=1, carrier_rb=52)
    options = {"first_slot": 5, "impairments": phy.Impairments(gain_db=3), "device": device}
    grid = phy.receive("EVA70", srs, 9, 10, 1, **options)
    expected = on_host(phy.sound("EVA70", srs, 9, 10, 1, **options))
    np.testing.assert_allclose(on_host(phy.descramble(grid, srs, 5)), expected, atol=1e-5)
    whole_slots = np.zeros((9, 2, 14, 624), complex)
    whole_slots[:, :, 12:] = on_host(grid)
    np.testing.assert_allclose(phy.descramble(whole_slots, srs, 5), expected, atol=1e-5)


@pytest.mark.parametrize("shift", [0, 5])
def test_ports_are_separated_from_a_grid(device, shift):
    srs, flat = phy.SRS(num_ports=4, cyclic_shift=shift), phy.Channel(phy.Taps([0], [0]))
    y = phy.descramble(phy.receive(flat, srs, 3, None, 1, device=device), srs)
    np.testing.assert_allclose(on_host(y), phy.sound(flat, srs, 3, None, 1), atol=1e-4)


def test_received_noise_is_counted_once_for_all_ports():
    srs = phy.SRS(num_ports=4)
    noise = (phy.receive("EPA5", srs, 200, 10, 1) - phy.receive("EPA5", srs, 200, None, 1))[..., ::2]
    assert np.mean(abs(noise) ** 2) == pytest.approx(0.1, rel=5 / noise.size**0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_rb": 17}, "num_rb must be one of 4, 8"),
        ({"num_rb": 272, "n_shift": 4}, "outside a carrier of 275"),
        ({"carrier_rb": 15}, "outside a carrier of 15"),
        ({"comb": 3}, "comb"),
        ({"spacing_hz": 15}, "spacing_hz"),
        ({"start_symbol": 13}, "start_symbol"),
        ({"cyclic_shift": 8}, "cyclic_shift"),
        ({"repetition": 4}, "repetition"),
        ({"num_rb": 8, "c_srs": 3}, "sounds 16 RB"),
    ],
)
def test_bad_layouts(options, message):
    with pytest.raises(ValueError, match=message):
        phy.SRS(**options)
