"""Features with no direct peer, beside the nearest thing that a user would write."""

from functools import partial

import numpy as np

from case import OURS, Case, Contenders, agreeing
from drive_test import drive_test
from fastchan import link, maps, phy, wct


def recognize(count: int, impaired: bool, srs: phy.SRS | None = None, num_rx: int = 2) -> Contenders:
    recognizer = wct.Likelihood(srs=srs, num_rx=num_rx, impairments=phy.Impairments() if impaired else None)
    which, snr_db = (np.arange(count) + 3) % 5, np.linspace(20, 0, count)
    y = phy.sound(
        recognizer.types,
        recognizer.srs,
        count,
        snr_db,
        1,
        num_rx=num_rx,
        which=which,
        impairments=recognizer.impairments,
    )
    assert np.mean(recognizer.predict(y) == np.array(recognizer.names)[which]) > 0.8, "the answers are wrong"
    contenders: Contenders = {OURS: lambda: recognizer.predict(y)}
    if srs is None:
        import torch

        module, slots = wct.SingleTask()._module.layers, torch.randn(count, 768)
        contenders["the paper's network"] = torch.no_grad()(lambda: module(slots))
    return contenders


def query(count: int) -> Contenders:
    from scipy.interpolate import RegularGridInterpolator

    table = (
        drive_test(20_000, 3).rename(columns={"RSRP": "value_db"}).eval("x = Longitude * 74300\ny = Latitude * 111200")
    )
    database = maps.ChannelDatabase.build(maps.Log(table), 20, model="mmse")
    layer, xy = database.layers["all"], table[["x", "y"]].to_numpy()
    xy = np.random.default_rng(0).uniform(xy.min(axis=0), xy.max(axis=0), (count, 2))
    peer = RegularGridInterpolator(
        (layer.grid.x, layer.grid.y), np.stack([layer.value_db.T, layer.std_db.T], axis=-1), "nearest"
    )
    return agreeing({OURS: lambda: database.query(xy)[:2], "SciPy": lambda: peer(xy).T}, 1e-6, np.asarray)


def policy(name: str) -> Contenders:
    return {OURS: lambda: link.simulate(name, "EVA70-low", 12, 20_000, 1)}


CASES = [
    Case("Likelihood, one impaired slot", partial(recognize, 1, True)),
    Case("Likelihood, 10,000 impaired slots", partial(recognize, 10_000, True)),
    Case("Likelihood, 10,000 ideal slots", partial(recognize, 10_000, False)),
    Case("Likelihood, 200 impaired slots, 104 RB, 1 x 4", partial(recognize, 200, True, phy.SRS(104), 4)),
    Case("query, 2M positions", partial(query, 2_000_000)),
    Case("query, one position", partial(query, 1)),
    *[Case(f"link, 20,000 slots, {name}", partial(policy, name)) for name in ("known", "olla", "predictive")],
]
