"""The GPU kernels beside torch and CuPy on the same card and beside the CPU, with the data already there."""

from collections.abc import Callable
from functools import partial

import cupy
import torch

from case import OURS, Case, Contenders, agreeing
from cases_maps import SHADOWING, torch_mmse
from cases_phy import torch_floor
from cases_simulator import GRID, MASSIVE
from fastchan import maps, phy, wct
from fastchan._backend import on_host
from speed import best_time, print_table

RANDOM = cupy.random.default_rng(0)


def sounding() -> Contenders:
    srs = phy.SRS()
    return {
        OURS: lambda: phy.sound("TDLC300-70", srs, 10**6, 10, 7, device="cuda"),
        "torch": torch_floor(srs, 10**6, 2, "cuda"),
    }


def on_both(work: Callable[..., object]) -> Contenders:
    return {OURS: partial(work, device="cuda"), "CPU": work}


def own_parameters() -> Contenders:
    def work(snr_db: object, doppler_hz: object, spread_ns: object) -> object:
        return phy.sound("TDL-C", phy.SRS(), 200_000, snr_db, 7, doppler_hz=doppler_hz, delay_spread_ns=spread_ns)

    return beside_cpu(work, *(10 + top * RANDOM.random(200_000) for top in (20, 300, 990)))


def responses(channel: object, count: int, **antennas: int) -> Contenders:
    return on_both(partial(phy.frequency_response, channel, *GRID, seed=7, num_realizations=count, **antennas))


def waveform() -> Contenders:
    samples = RANDOM.standard_normal((2, 2 * 3_072_000), dtype="f4").view("c8")
    return beside_cpu(lambda x: phy.propagate("TDL-C300-70", x, 30.72e6, seed=7, snr_db=20, bandwidth_hz=25e6), samples)


def batches() -> Contenders:
    ranges = {"doppler_hz": (0, 300), "delay_spread_ns": (30, 1000), "num_rx": 2, "batch_size": 4096}
    return on_both(lambda device=None: phy.Batches("TDL-C", *GRID, seed=7, device=device, **ranges).batch(1))


def mmse(fit: bool) -> Contenders:
    from cupyx.scipy.spatial import KDTree

    xy, targets, values = (
        6000 * RANDOM.random((10**6, 2)),
        6000 * RANDOM.random((10**6, 2)),
        RANDOM.standard_normal(10**6),
    )
    # The peer is given its neighbours; fastchan finds them.
    tensors = [torch.from_dlpack(array) for array in (xy, values, targets, KDTree(xy).query(targets, 32)[1])]
    model = maps.MMSE(32, SHADOWING).fit(xy, values)
    return agreeing(
        {
            OURS: lambda: (model.fit(xy, values) if fit else model).predict(targets, return_std=True),
            "torch": lambda: torch_mmse(*tensors, batch=100_000),
        },
        0.02,
        lambda pair: [on_host(part) for part in pair],
    )


def fill() -> Contenders:
    from cupyx.scipy.spatial import KDTree

    grid = cupy.where(RANDOM.random((2000, 2000)) < 0.5, cupy.arange(2000.0), cupy.nan)

    def peer() -> object:
        empty = cupy.isnan(grid)
        distance, rows = KDTree(cupy.argwhere(~empty).astype("f4")).query(cupy.argwhere(empty).astype("f4"), 3)
        out = grid.copy()
        out[empty] = (grid[~empty][rows] / distance).sum(axis=1) / (1 / distance).sum(axis=1)
        return out

    return agreeing({OURS: lambda: maps.knn_fill(grid), "CuPy": peer}, 1e-3)


def quantize() -> Contenders:
    xy, values, grid = 999 * RANDOM.random((10**8, 2)), RANDOM.standard_normal(10**8), maps.Grid(0, 0, 1, (1000, 1000))

    def peer() -> object:
        cells = (xy[:, 1] + 0.5).astype("i4") * 1000 + (xy[:, 0] + 0.5).astype("i4")
        return cupy.bincount(cells, values) / cupy.bincount(cells)

    return agreeing({OURS: lambda: maps.quantize(xy, values, grid=grid).mean, "CuPy": peer}, 1e-9)


def beside_cpu(work: Callable[..., object], *arrays: cupy.ndarray) -> Contenders:
    return {OURS: partial(work, *arrays), "CPU": partial(work, *map(cupy.asnumpy, arrays))}


def on_slots(work: Callable[..., object]) -> Contenders:
    return beside_cpu(work, phy.sound("EVA5", phy.SRS(), 200_000, 10, 7, impairments=phy.Impairments(), device="cuda"))


def on_fringes(model: type) -> Contenders:
    cells = cupy.argwhere(RANDOM.random((1000, 1000)) < 0.4).astype(float)
    values = 5 * cupy.sin(cells @ cupy.array([0.9, 0.4])) + RANDOM.standard_normal(len(cells))
    return beside_cpu(lambda xy, levels: model().fit(xy, levels).predict(xy + 0.1), cells, values)


def finished(call: Callable[[], object]) -> float:
    return best_time(lambda: (call(), cupy.cuda.Device().synchronize()))


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), f"CuPy {cupy.__version__}, torch {torch.__version__}", sep="; ")
    cases = [
        Case("1M SRS slots", sounding),
        Case("200,000 SRS slots, each with its own parameters", own_parameters),
        Case("CDL-B, 10,000 grids, 2 x 2", partial(responses, "CDL-B300-70", 10_000, num_rx=2, num_tx=2)),
        Case("CDL-C, 200 grids, 64 x 4", partial(responses, MASSIVE, 200)),
        Case("UMa, 10,000 grids, 8 x 1", partial(responses, "UMa", 10_000, num_rx=8)),
        Case("Correlated TDL, 200 grids, 64 x 4", partial(responses, "TDL-C300-70-medium", 200, num_rx=64, num_tx=4)),
        Case("propagate, 100 ms of 2 x 2 at 30.72 MHz", waveform),
        Case("Batches, 4,096 examples", batches),
        Case("1M MMSE targets, k=32, with std", partial(mmse, fit=False)),
        Case("The same, and the fit to 1M samples", partial(mmse, fit=True)),
        Case("knn_fill, 4M cells, half known, k=3", fill),
        Case("quantize, 100M records", quantize),
        Case("Likelihood, 200,000 impaired slots", partial(on_slots, wct.Likelihood().predict_proba)),
        Case("phy.estimate, the same slots", partial(on_slots, partial(phy.estimate, srs=phy.SRS()))),
        Case("SpectralMMSE, 1000 x 1000 cells", partial(on_fringes, maps.SpectralMMSE)),
        Case("Auto, the same 400,000 samples", partial(on_fringes, maps.Auto)),
    ]
    print_table(cases, finished)
