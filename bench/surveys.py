"""The measured surveys, which are not distributed with fastchan, and GPBoost as their baseline."""

import numpy as np
import pandas as pd

from case import data_file
from fastchan import maps

NAMES = ("powder_honors", "ble_flat", "usrp_918", "lte_rsrp")
SPLITS = ("random", "blocks")


def load(name: str, split: str) -> tuple[np.ndarray, ...]:
    """Training positions and values, then test positions and values."""
    path = data_file(f"{name}.csv")
    table, test = maps.read_log(path).table, pd.read_csv(path)[f"test_{split}"].to_numpy(bool)
    xy, values = table[["x", "y"]].to_numpy(), table["value_db"].to_numpy()
    return xy[~test], values[~test], xy[test], values[test]


def gpboost_fit_predict(xy: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Exponential covariance, Vecchia with 20 neighbours, a constant mean, fitted by likelihood."""
    import gpboost

    origin = xy.mean(axis=0)
    model = gpboost.GPModel(gp_coords=xy - origin, cov_function="exponential", gp_approx="vecchia", num_neighbors=20)
    model.fit(y=values, X=np.ones((len(xy), 1)))
    return model.predict(gp_coords_pred=targets - origin, X_pred=np.ones((len(targets), 1)), predict_var=True)["mu"]
