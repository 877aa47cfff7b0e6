"""The measured surveys, which are not distributed with fastchan; their splits; and GPBoost as their baseline."""

import numpy as np

from case import data_file
from fastchan import maps

NAMES = ("powder_honors", "ble_flat", "usrp_918", "lte_rsrp")
SPLITS = ("random", "blocks")
_FOLDS = 5


def held_out(xy: np.ndarray, split: str) -> np.ndarray:
    """A fifth of the rows, or of the blocks that are a tenth of the survey's longer side."""
    if split == "blocks":
        return maps.BlockFolds(_FOLDS, seed=2027).fold_of(xy) == 0
    return np.random.default_rng(2027).permutation(len(xy)) % _FOLDS == 0


def load(name: str, split: str) -> tuple[np.ndarray, ...]:
    """Training positions and values, then test positions and values."""
    table = maps.read_log(data_file(f"{name}.csv")).table
    xy, values = table[["x", "y"]].to_numpy(), table["value_db"].to_numpy()
    test = held_out(xy, split)
    return xy[~test], values[~test], xy[test], values[test]


def gpboost_fit_predict(
    xy: np.ndarray, values: np.ndarray, targets: np.ndarray, fitted: int | None = None
) -> np.ndarray:
    """Exponential covariance, Vecchia with 20 neighbours, a constant mean, fitted by likelihood.

    With `fitted`, the covariance comes from that many of the samples, and the prediction still from all.
    """
    import gpboost

    origin, ones = xy.mean(axis=0), np.ones((len(xy), 1))

    def model_of(rows: np.ndarray | slice):
        return gpboost.GPModel(
            gp_coords=xy[rows] - origin, cov_function="exponential", gp_approx="vecchia", num_neighbors=20
        )

    asked = {"gp_coords_pred": targets - origin, "predict_var": True}
    if fitted is None or fitted >= len(xy):
        (model := model_of(slice(None))).fit(y=values, X=ones)
        return model.predict(X_pred=np.ones((len(targets), 1)), **asked)["mu"]
    rows = np.random.default_rng(0).permutation(len(xy))[:fitted]
    (model := model_of(rows)).fit(y=values[rows], X=ones[rows])
    covariance = np.ravel(model.get_cov_pars(format_pandas=False))[:3]
    return model_of(slice(None)).predict(y=values - values.mean(), cov_pars=covariance, **asked)["mu"] + values.mean()
