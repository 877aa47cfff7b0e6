import subprocess
import sys

import numpy as np
import pytest
from scipy import linalg
from sklearn.model_selection import cross_val_score

import map_references as ref
from fastchan import _jobs as jobs
from fastchan import maps
from fastchan._backend import backend_for
from fastchan.maps.estimators.networks import convolution, refiner
from fastchan.maps.spatial.lattice import find_lattice
from fastchan.maps.spatial.resolution import choose_cells, spacing

XY, VALUES, TARGETS, TRUTH = ref.fringes()


def over_knn(model):
    return ref.rmse(model.predict(TARGETS), TRUTH) / ref.rmse(maps.KNN().fit(XY, VALUES).predict(TARGETS), TRUTH)


@pytest.mark.parametrize("count", [1, 17])
def test_tile_solves_match_a_dense_solve(device, count):
    rng, lag = np.random.default_rng(0), np.arange(12) - 6
    values = np.array([ref.holed_grid((6, 6), share, rng) for share in np.linspace(0, 1, count)], np.float32)
    tables = np.array([np.exp(-np.hypot(lag[:, None], lag / 2) / 3) * np.cos(0.1 * i * lag) for i in range(count)])
    with backend_for(device=device) as backend:
        out = backend.xp.empty(values.shape, np.float32)
        backend.run(
            jobs.SolveTiles(
                values=backend.array(values, "f4"),
                covariances=backend.array(tables, "f4"),
                count=count,
                side=6,
                period=12,
                most=36,
                weights=out,
            )
        )
    for tile, table, weights in zip(values, tables, backend.to_host(out), strict=True):
        rows, columns = np.nonzero(~np.isnan(tile))
        matrix = table[6 + rows[:, None] - rows, 6 + columns[:, None] - columns]
        np.testing.assert_allclose(weights[rows, columns], linalg.solve(matrix, tile[rows, columns]), atol=0.02)
        assert not weights[np.isnan(tile)].any()


def test_spectral_mmse_follows_fringes_and_keeps_samples():
    model = maps.SpectralMMSE().fit(XY, VALUES)
    assert model.grid_.resolution == 0.5
    assert over_knn(model) < 0.45
    np.testing.assert_array_equal(model.predict(XY), VALUES)
    outside = [[-3, 5], [900, 900]]
    np.testing.assert_array_equal(model.predict(outside), maps.MMSE().fit(XY, VALUES).predict(outside))


@pytest.fixture(scope="module")
def two_step():
    return maps.TwoStep(layers="7-1-3 (24-16-1)", steps=400).fit(XY, VALUES)


def test_two_step_beats_its_coarse_map_and_keeps_samples(two_step):
    assert over_knn(two_step) < 0.75
    assert two_step.history_db_.min() < 0.8 * two_step.history_db_[0]
    np.testing.assert_array_equal(two_step.predict(XY), VALUES)


def test_a_seed_fixes_two_step_and_leaves_torchs_own_alone():
    import torch

    before = torch.get_rng_state()
    a, b, c = (maps.TwoStep(seed=seed, steps=30).fit(XY, VALUES).map_db_ for seed in (1, 1, 2))
    np.testing.assert_array_equal(a, b)
    assert not np.array_equal(a, c)
    assert torch.equal(before, torch.get_rng_state())


def test_saved_weights_start_another_map(two_step, tmp_path):
    two_step.save(path := tmp_path / "net.safetensors")
    reused = maps.TwoStep(layers=two_step.layers, steps=0, weights=path).fit(XY, VALUES + 20)
    np.testing.assert_allclose(reused.map_db_ - 20, two_step.map_db_, atol=1e-3)
    with pytest.raises(ValueError, match="holds layers="):
        maps.TwoStep(weights=path).fit(XY, VALUES)


def test_tiles_leave_no_seams(two_step, monkeypatch):
    network = refiner.UNet()
    network.load_state_dict(refiner.load_tensors(refiner.WEIGHTS, refiner.KIND)[0])
    for corrector, count in (two_step._corrector, 3), (convolution.Corrector(network, refiner.REACH, "cpu", 4), 4):
        input_channels = np.random.default_rng(0).normal(size=(count, 50, 71)).astype(np.float32)
        whole = corrector.apply(input_channels)
        with monkeypatch.context() as patch:
            patch.setattr(convolution, "_TILE", 32)
            np.testing.assert_allclose(corrector.apply(input_channels), whole, atol=1e-4)


@pytest.mark.parametrize("layers", ["9-1-5", "9-1 (64-32-1)", "8-1 (4-1)", "9-5 (64-2)", "9-5 (99999-1)"])
def test_bad_structures(layers):
    with pytest.raises(ValueError, match="layers"):
        maps.TwoStep(layers=layers).fit(XY, VALUES)


@pytest.mark.parametrize("model", [maps.TwoStep(), maps.CoordinateMLP()])
def test_too_few_samples_name_what_to_use(model):
    with pytest.raises(ValueError, match=r"too few.*maps.MMSE"):
        model.fit(XY[:20], VALUES[:20])


def test_the_mlp_learns_a_smooth_trend():
    trend = XY[:, 0] - 0.05 * XY[:, 1] ** 2
    assert cross_val_score(maps.CoordinateMLP(), XY, trend, cv=maps.BlockFolds(2)).min() > 0.95


def test_without_torch_only_the_networks_complain():
    program = """
import sys, importlib.abc, numpy as np
class NoTorch(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'")
sys.meta_path.insert(0, NoTorch())
from fastchan import maps, wct
xy = np.random.default_rng(0).uniform(0, 99, (900, 2))
maps.Auto().fit(xy, xy[:, 0]), wct.Likelihood()
for call in lambda: maps.TwoStep(), lambda: maps.Auto(refine=True).fit(xy, xy[:, 0]), lambda: wct.SingleTask():
    try:
        call()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.count("`nn` extra, or use maps.Auto()") == 3


def test_auto_takes_the_spectral_model_for_fringes_and_calibrates():
    model = maps.Auto().fit(XY, VALUES)
    assert model.choice_["spectral"] > 0.8
    assert over_knn(model) < 0.45
    mean, std = model.predict(TARGETS, return_std=True)
    assert np.mean(abs(mean - TRUTH) < 1.645 * std) == pytest.approx(0.9, abs=0.04)
    far = model.predict([[1e5, 0]], return_std=True)
    np.testing.assert_allclose(far, [[VALUES.mean()], [model.shadowing_.total_std_db]], rtol=0.01)


def test_refining_sharpens_shadow_edges(monkeypatch):
    monkeypatch.setattr(refiner, "_STEPS", 10)
    monkeypatch.setattr(refiner, "_SPLIT_CELLS", 1)
    xy = ref.cell_positions(np.ones((100, 120), bool))
    truth = -80 - 15.0 * (xy @ [1, 0.4] > 70) - 8.0 * (abs(xy @ [-0.3, 1] - 35) < 14)
    sampled = np.random.default_rng(0).random(len(xy)) < 0.07
    plain, refined = (maps.Auto(refine=refine).fit(xy[sampled], truth[sampled]) for refine in (False, True))
    assert ref.rmse(refined.predict(xy), truth) < 0.95 * ref.rmse(plain.predict(xy), truth)
    assert refined.choice_["CNN correction"] > 0.5


def test_auto_finds_a_transmitter_and_a_stretch(device):
    rng = np.random.default_rng(1)
    xy = rng.uniform(0, 1000, (1900, 2))
    values = ref.shadowed(xy, maps.Shadowing(4, 20, 1, stretch=5, angle_deg=30), rng, 0) - 35 * np.log10(
        np.hypot(*(xy - 400).T) + 5
    )
    auto, plain = (model.fit(xy[:1400], values[:1400]) for model in (maps.Auto(device=device), maps.MMSE()))
    assert ref.rmse(auto.predict(xy[1400:]), values[1400:]) < 0.92 * ref.rmse(plain.predict(xy[1400:]), values[1400:])
    assert auto.best_mmse_.transmitter[:2] == pytest.approx((400, 400), abs=30)
    assert auto.best_mmse_.shadowing.angle_deg == pytest.approx(30, abs=8)
    assert auto.best_mmse_.device == device


@pytest.mark.parametrize("count", [1, 2, 5, 25, 700])
@pytest.mark.parametrize("kind", [*ref.KINDS, "one place", "one line", "one value"])
def test_auto_copes_with_any_survey(kind, count):
    rng = np.random.default_rng(count)
    xy = ref.positions(kind, count, rng) * {"one place": 0, "one line": [1, 0]}.get(kind, 1)
    values = rng.normal(-90, 5 * (kind != "one value"), count)
    mean, std = maps.Auto().fit(xy, values).predict(xy + 0.3, return_std=True)
    assert (abs(mean + 90) < 25).all()
    assert (std < 25).all()


def test_the_resolution_is_the_lattice_or_a_round_number():
    assert choose_cells(XY * 0.6 + [500_000.1, 5e6])[0] == pytest.approx(0.3)
    assert choose_cells(np.random.default_rng(0).uniform(0, 1000, (20_000, 2)))[0] == 5


@pytest.mark.parametrize(("jitter_m", "strays"), [(0.1, 0), (0, 1), (0.03, 40)])
def test_jitter_and_strays_do_not_hide_the_lattice(jitter_m, strays):
    rng = np.random.default_rng(0)
    xy = XY + rng.normal(0, jitter_m, XY.shape)
    xy[:strays] -= rng.uniform(0.1, 3, (strays, 2))
    resolution, box = choose_cells(xy)
    assert resolution == 0.5
    assert abs((np.array(box[:2]) - XY[0] + 0.25) % 0.5 - 0.25).max() < 0.02
    assert over_knn(maps.Auto().fit(xy, VALUES)) < 0.65


@pytest.mark.parametrize("count", [10, 40, 200, 3000])
def test_random_positions_are_no_lattice(count):
    for rng in map(np.random.default_rng, range(20)):
        xy = rng.uniform(0, 100, (count, 2))
        assert find_lattice(xy, spacing(xy)) is None


def test_blocks_are_harder_than_a_random_split_on_a_route():
    rng = np.random.default_rng(0)
    xy = np.cumsum(rng.normal(size=(1500, 2)), axis=0)
    values = ref.shadowed(xy, maps.Shadowing(8, 20, 1), rng)
    blocks, random = (maps.validate(maps.MMSE(), xy, values, split) for split in ("blocks", "random"))
    assert blocks.rmse_db > 1.3 * random.rmse_db
    assert (blocks.samples, random.coverage_90) == (1500, pytest.approx(0.9, abs=0.03))
    assert maps.validate(maps.KNN(), xy, values).coverage_90 is None
    cells = ((xy - xy.min(axis=0)) // 7) @ [1, 1000]
    for train, test in maps.BlockFolds(3, 7).split(xy):
        assert not set(cells[train]) & set(cells[test])
