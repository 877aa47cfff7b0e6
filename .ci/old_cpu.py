"""Runs every family of kernels once. CI does so on an emulated CPU without AVX2."""

import numpy as np

from fastchan import _cpu, link, maps, phy, wct

assert _cpu.available_levels() == ["baseline"], _cpu.available_levels()
xy = np.random.default_rng(0).uniform(0, 40, (900, 2))
binned = maps.quantize(xy, xy[:, 0], 1)
for filled in (
    maps.knn_fill(binned.mean),
    maps.mmse_fill(binned.mean, maps.Shadowing(12, 99, 0.3), 1, 2)[0],
    *(model.fit(xy, xy[:, 0]).predict_grid(binned.grid) for model in (maps.KNN(), maps.MMSE(), maps.SpectralMMSE(1))),
):
    assert np.median(abs(filled - binned.grid.x)) < 1
y = phy.sound("EVA5-low", phy.SRS(), 5, 30, 1, continuous=True, impairments=phy.Impairments())
assert wct.Likelihood().predict(y)[0] == "EVA5-low"
assert link.simulate("olla", "AWGN", 30, 50, 1)["mcs"].iloc[-1] == 28
print("All kernels ran without AVX2")
