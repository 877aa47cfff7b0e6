import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from fastchan import link, phy
from fastchan.link import information, waterfall
from fastchan.link.mcs import TABLES, code_blocks
from link_references import combined_sinr

VECTORS = json.loads((Path(__file__).parents[1] / "data/3gpp/tbs.json").read_text())


@pytest.mark.parametrize("case", VECTORS)
def test_the_standards_block_sizes(case):
    arguments = dict(VECTORS[case])
    assert arguments.pop("tbs") == link.transport_block_size(**arguments)


def test_dmrs_groups_without_data_count():
    assert (
        link.transport_block_size(10, 16, 12, 24)
        == link.transport_block_size(10, 16, 10, 0)
        == link.Link().schemes.bits[10]
    )
    assert link.transport_block_size(10, 16, 12, 24) < link.transport_block_size(10, 16, 12, 12)


def test_segmentation():
    assert [code_blocks(*case) for case in [(3824, 0.5), (8424, 0.9), (8456, 0.9), (3848, 0.2)]] == [
        (1, 3840),
        (1, 8448),
        (2, 4264),
        (2, 1960),
    ]


@pytest.mark.parametrize(("qm", "snr_db"), [(2, -5), (2, 6), (4, 8), (6, 15), (8, 21)])
def test_information_matches_monte_carlo(qm, snr_db):
    rng, count = np.random.default_rng(0), 2 ** (qm // 2)
    points = np.linspace(-1, 1, count)
    points *= np.sqrt(10 ** (snr_db / 10) / np.mean(points**2))
    sent, gray = rng.integers(count, size=100_000), np.arange(count) ^ np.arange(count) >> 1
    metric = -0.5 * (points[sent, None] + rng.normal(size=(len(sent), 1)) - points) ** 2
    same = [(gray ^ gray[sent, None]) >> bit & 1 == 0 for bit in range(qm // 2)]
    bits = 2 * sum(1 + (special.logsumexp(metric, 1, mask) - special.logsumexp(metric, 1)) / np.log(2) for mask in same)
    assert information.information_bits(snr_db, qm) == pytest.approx(bits.mean(), abs=5 * bits.std() / len(sent) ** 0.5)


def test_the_effective_snr_is_the_flat_one_and_falls_with_selectivity():
    np.testing.assert_allclose(information.effective_snr_db(np.full((1, 9), 10.0)), 10, atol=0.02)
    assert (information.effective_snr_db(np.array([[1.0, 19.0]])) < 9).all()


@pytest.mark.parametrize("elements", [1, 15, 33])
def test_the_effective_snr_has_the_mean_information(device, elements):
    snr_db = np.random.default_rng(0).uniform(-10, 12, (5, elements))
    expected = [
        information.snr_db_for(information.information_bits(snr_db, qm).mean(axis=1), qm) for qm in (2, 4, 6, 8)
    ]
    np.testing.assert_allclose(information.effective_snr_db(10 ** (snr_db / 10), device).T, expected, atol=0.015)
    extremes = information.effective_snr_db(np.array([[np.nan], [-1], [np.inf]]), device)
    np.testing.assert_allclose(extremes[:, 0], [-40, -40, 45], atol=0.03)


def test_interpolation_predicts_the_decoders_held_out_waterfalls():
    checks = [row for row in waterfall.measured() if row["use"] == "check"]
    assert len(checks) == 8
    for row in checks:
        middle, width = waterfall.waterfall(row["qm"], row["info_bits"], row["coded_bits"])
        assert (middle, width) == (pytest.approx(row["middle_db"], abs=0.15), pytest.approx(row["width_db"], rel=0.3))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("num_rb", [4, 16, 272])
def test_every_mcs_is_beyond_shannon_and_they_rise(table, num_rb):
    schemes = (setup := link.Link(phy.SRS(num_rb), mcs_table=table)).schemes
    needed = schemes.needed_db(0.1)
    gap = needed - 10 * np.log10(2 ** (schemes.bits / setup.data_elements) - 1)
    assert ((gap > 0.5) & (gap < 7)).all()
    assert (np.diff(needed) > -0.2).all()
    np.testing.assert_allclose(schemes.bler(np.repeat(needed[:, None], 4, axis=1)).diagonal(), 0.1)


def test_the_sinr_matches_combining_with_noisy_pilots():
    rng, h, noise = np.random.default_rng(0), np.array([1.0, 0.5j]), 0.5
    estimate, received = (h + rng.normal(size=(200_000, 2, 2)) @ [1, 1j] * np.sqrt(v / 2) for v in (noise / 12, noise))
    combined = (estimate.conj() * received).sum(axis=1)
    assert combined_sinr(1.25, noise) == pytest.approx(abs(combined.mean()) ** 2 / combined.var(), rel=0.02)
