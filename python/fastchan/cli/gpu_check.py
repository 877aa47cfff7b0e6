"""Every kernel on the GPU beside the CPU, with the Python around it, on made-up input."""

import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastchan import _jobs as jobs
from fastchan import phy
from fastchan._backend import Array, Backend, Resident, backend_for
from fastchan.link.adapter_setup import new_state
from fastchan.link.delay_window import delay_window
from fastchan.link.information import effective_snr_db
from fastchan.link.model import Link
from fastchan.link.policies import predictive, soundings_of
from fastchan.link.receiver import quality_db
from fastchan.link.trajectory import Trajectory
from fastchan.maps.database.tile_index import TileIndex
from fastchan.maps.database.tiles import Tiles, keys_of
from fastchan.maps.estimators.knn import KNN
from fastchan.maps.estimators.mmse import MMSE
from fastchan.maps.kriging.fitting import Likelihood as Neighborhoods
from fastchan.maps.kriging.knn import knn_fill
from fastchan.maps.kriging.mmse import mmse_fill
from fastchan.maps.kriging.pass_mmse import PassMMSE, PassSamples, PassShadowing
from fastchan.maps.kriging.samples import Samples
from fastchan.maps.kriging.shadowing import Shadowing
from fastchan.maps.kriging.spectral import spectral_fill
from fastchan.maps.kriging.wide_field import correlations
from fastchan.maps.model.recipe import Recipe
from fastchan.maps.spatial.grid import Grid, quantize
from fastchan.maps.spatial.passes import PassCount
from fastchan.maps.spatial.surface import Raster, Surface
from fastchan.phy.estimation import doppler
from fastchan.phy.synthesis.passage import Passage
from fastchan.wct.likelihood import Likelihood

SIZE = 100_000  # enough for a GPU to show some of its speed
_SHADOWING = Shadowing(6, 40, 2)


class Case(NamedTuple):
    name: str
    tolerance: float  # of the largest value; float32's rounding, as far as the work amplifies it
    run: Callable[[], Sequence[Array]]


class Result(NamedTuple):
    name: str
    difference: float
    tolerance: float
    cpu_s: float
    gpu_s: float
    error: str = ""

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance


def _map_cases(backend: Backend, size: int) -> Iterator[Case]:
    rng, side = np.random.default_rng(0), int(size**0.5)
    places = rng.uniform(0, 5 * side, (size, 2))
    levels = 10 * np.sin(places @ [0.05, 0.02]) + rng.normal(size=size)
    holed = np.where(rng.random((side, side)) < 0.5, levels[: side**2].reshape(side, side), np.nan)
    xy, values, targets, grid = map(backend.array, (places, levels, places[::-1] + 1, holed))
    yield Case("quantize", 1e-12, lambda: quantize(xy, values, 10)[:2])
    yield Case("knn_fill", 1e-5, lambda: [knn_fill(grid)])
    yield Case("KNN", 1e-12, lambda: [KNN(8).fit(xy, values).predict(targets)])
    yield Case("mmse_fill", 1e-4, lambda: mmse_fill(grid, _SHADOWING, 5, 2))
    yield Case("MMSE", 1e-4, lambda: MMSE(32, _SHADOWING).fit(xy, values).predict(targets, True))
    yield Case("MMSE's fit", 1e-4, lambda: Neighborhoods(backend, Samples(backend, xy, values)).predict(_SHADOWING))
    yield Case("SpectralMMSE", 1e-3, lambda: [spectral_fill(grid, 8)])

    passes = PassSamples(places, levels, *rng.integers(0, 3, (2, size)), *np.ones((3, size)))
    model = PassShadowing(6, 100, 3, 100, 2, 50, 1)
    yield Case("served level", 1e-4, lambda: PassMMSE(passes, model, 5, backend.device).predict(places + 1)[:2])
    points = rng.normal(size=(side, 3))
    yield Case("wide field", 1e-5, lambda: [correlations(points, points, backend)])
    yield Case("passes", 1e-5, lambda: PassCount(places, passes.passes, 9, backend.device)(places + 1)[:1])

    tiles = Tiles.blank(recipe := Recipe(5.0), np.unique(keys_of(recipe.cells_of(places))))
    tiles.planes[:] = rng.uniform(0, 9, tiles.planes.shape)
    index = Resident(TileIndex(tiles, []).struct)

    def query() -> Sequence[Array]:
        (value, std), best = backend.xp.empty((2, size), np.float32), backend.xp.full(size + 1, size)
        backend.run(jobs.BestServer(xy=targets, count=size, map=index.on(backend), value=value, std=std, best=best))
        return value, std, best[:size]

    yield Case("query", 0, query)

    hills = 20 * np.outer(np.sin(np.arange(side) / 9), np.cos(np.arange(side) / 13)).astype(np.float32)
    town = Raster(np.float32(15) * (rng.random((side, side)) < 0.02), Grid(0, 0, 2, (side, side)))
    surface = Surface(Raster(hills, Grid(0, 0, 5, hills.shape)), town)
    # Rounding decides whether an obstacle half a cell from an end counts, so these ends keep clear of that.
    ends = backend.array(np.floor(places) + 0.25)
    yield Case(
        "terrain", 1e-3, lambda: [surface.diffraction_db((side + 0.4, 0.2, 30), ends, 900), surface.ground_m(xy)]
    )

    def follow() -> Sequence[Array]:
        count, xp = min(size, 2000), backend.xp  # one thread does it all
        route, tracks, (metres, turns) = (
            xy[:count].cumsum(axis=0) / side,
            xp.empty(count, np.int64),
            xp.empty((2, count)),
        )
        groups, seconds = xp.zeros(count, np.int64), xp.arange(count, dtype=float)
        backend.run(jobs.LinkFixes(xy=route, seconds=seconds, groups=groups, count=count, tracks=tracks))
        backend.run(
            jobs.Odometer(xy=route, chord_m=9 + 0 * seconds, tracks=tracks, count=count, metres=metres, turns=turns)
        )
        return tracks + 1, metres, turns

    yield Case("tracks", 1e-12, follow)


def _channel_cases(backend: Backend, size: int) -> Iterator[Case]:
    srs, slots, rng = phy.SRS(), size // 20, np.random.default_rng(0)

    def random_words() -> Sequence[Array]:
        counters, out = backend.xp.arange(4 * size, dtype=np.uint32), backend.xp.empty(4 * size, np.uint32)
        backend.run(jobs.PhiloxWords(key=7, counters=counters, count=size, out=out))
        return [out]

    yield Case("random numbers", 0, random_words)
    sound = partial(phy.sound, "EVA70-high", srs, slots, 15, 7, impairments=phy.Impairments())
    yield Case("sound", 1e-5, lambda: [sound(device=backend.device)])
    yield Case("sound, continuous", 1e-5, lambda: [sound(continuous=True, device=backend.device)])
    own: dict[str, Array] = {"doppler_hz": rng.uniform(0, 300, slots), "delay_spread_ns": rng.uniform(30, 1000, slots)}
    varied = partial(phy.sound, "TDL-D", srs, slots, 15, 7, **own)
    yield Case("sound, varied", 1e-5, lambda: [varied(device=backend.device)])

    times, tones = np.arange(5) * 1e-3, np.arange(12) * 2e5
    respond = partial(phy.frequency_response, times_s=times, frequencies_hz=tones, seed=7, device=backend.device)
    massive = partial(phy.tap_gains, "EVA70-medium", times, seed=7, num_rx=32, num_tx=2, device=backend.device)
    yield Case("32 antennas", 1e-5, lambda: [massive(num_realizations=max(1, slots // 100))])
    panel = phy.PanelArray(2, 2, "cross", "38.901")
    clustered = phy.Channel("CDL-D", 70, delay_spread_ns=100, rx_array=panel, tx_array=phy.PanelArray(1, 1, "VH"))
    yield Case("CDL", 1e-5, lambda: [respond(clustered, snr_db=15, num_realizations=slots // 10)])
    drop = phy.Drop("UMi", 28e9, bs_array=panel, speed_mps=(0, 300))
    yield Case("drop", 2e-3, lambda: [respond(drop, num_realizations=slots // 10)])
    waveform = backend.array(np.exp(2j * np.pi * rng.random((2, size))), np.complex64)
    options: dict[str, Any] = {"seed": 7, "num_rx": 3, "snr_db": 15, "bandwidth_hz": 12e6}
    yield Case("propagate", 1e-5, lambda: [phy.propagate("EVA70", waveform, 15.36e6, **options)])
    passage = Passage(phy.Channel("EVA", 70), 7, 15.36e6, 12, (1, 2, 3, size), 0, 0, [range(size)], None)
    yield Case("propagate's adjoint", 1e-5, lambda: passage.adjoint(backend, waveform[None]))

    y, recognizer = backend.array(sound(), np.complex64), Likelihood()
    yield Case("Likelihood", 1e-3, lambda: [recognizer.score(y).aligned])
    magnitude, error = map(backend.array, rng.uniform(0.01, 1, (2, slots, 10)))
    yield Case("Doppler", 1e-5, lambda: [doppler.doppler_scores(magnitude, error, srs, doppler.doppler_grid_hz(srs))])
    # A bin at a threshold may fall either way, which the median over slots leaves out.
    yield Case("estimate", 1e-3, lambda: [np.nanmedian(part) for part in phy.estimate(y, srs)[:3]])
    crowded = backend.array(sound(impairments=phy.Impairments(other_users=1, spurs=1))[:200], np.complex64)
    yield Case("front end", 1e-3, lambda: [np.nanmedian(phy.estimate(crowded, srs, continuous=True).rb_sinr_db)])

    sinr = rng.exponential(10, (slots, 96))
    yield Case("effective SNR", 1e-4, lambda: [effective_snr_db(sinr, backend.device)])
    yield Case("delay window", 1e-4, lambda: delay_window(srs).keep(backend, y))
    margins = rng.uniform(-5, 25, (slots, 1)) - np.arange(20)
    failures, settings = backend.array(margins < 1, np.uint8), backend.array(rng.uniform(0.05, 0.5, (32, 3)))

    def outer_loop() -> Sequence[Array]:
        out = backend.xp.empty((len(settings), slots), np.int8)
        backend.run(
            jobs.OuterLoop(
                margins_db=backend.array(margins),
                failures=failures,
                missed=backend.xp.zeros(slots, bool),
                num_grants=slots,
                num_mcs=margins.shape[1],
                settings=settings,
                num_settings=len(settings),
                delay=4,
                max_transmissions=2,
                most_offset_db=9,
                most_used_db=9,
                out=out,
                last_offset_db=backend.xp.empty(len(settings)),
            )
        )
        return [out]

    yield Case("outer loop", 0, outer_loop)
    yield from _adapter_cases(backend)


def _adapter_cases(backend: Backend) -> Iterator[Case]:
    cell = Link.n78(num_ports=2, allocation_rb=26, choose_rbs=True)
    runs = [Trajectory(cell, phy.Channel.parse("EVA30"), np.full(100, 5.0), 7, stream) for stream in "ab"]
    run, xp = runs[0], backend.xp
    quality = partial(quality_db, cell._receiver, run.heard.h, 0 * run.grants, np.ones(len(run.grants)), run.spans)
    yield Case("link quality", 1e-2, lambda: [xp.asarray(quality(device=backend.device))])

    def one_user() -> Sequence[Array]:
        state, out, sizes = new_state(backend, cell, 1), xp.empty((4, 4), np.float32), xp.empty(2, np.int64)
        backend.run(jobs.AdapterSize(setup=state.setup, out=sizes))
        backend.run(jobs.HearSrs(state=state, heard=soundings_of(backend, runs[:1])))
        backend.run(jobs.TakeOutcome(state=state, slot=99, mcs=3, ack=True, sinr_db=9))
        spans, schemes = xp.asarray(run.spans[0]), xp.asarray(np.stack([cell._kernel_schemes(26)] * 4))
        backend.run(
            jobs.MakeGrant(
                state=state, slot=104, parts=4, spans=spans, schemes=schemes, power_db=0, final=True, out=out
            )
        )
        return out[:, 3], sizes

    # A close call may fall either way, and what follows it then differs.
    yield Case("adapter", 0.05, one_user)
    yield Case("whole links", 0.1, lambda: [xp.asarray(np.mean(predictive(runs, backend.device), axis=(0, 2))[:1])])


def _measure(backend: Backend, case: Case) -> tuple[list[Array], float]:
    """The results on the host, and the time of a second run, which has nothing left to compile."""
    results = [np.asarray(backend.to_host(part)) for part in case.run()]
    # Reading one number waits for the device.
    return results, timeit.timeit(lambda: case.run()[0].ravel()[-1].item(), number=1)


def difference(found: Array, expected: Array) -> float:
    """The largest, as a share of the largest value; infinite if the shapes or the NaNs differ."""
    if found.shape != expected.shape or (np.isnan(found) != np.isnan(expected)).any():
        return np.inf
    return float(np.nanmax(abs(found - 1.0 * expected), initial=0) / np.nanmax(abs(expected), initial=1e-30))


def compare(device: str) -> Iterator[Result]:
    with backend_for() as cpu, backend_for(device=device) as gpu:
        for cases in _map_cases, _channel_cases:
            for on_cpu, on_gpu in zip(cases(cpu, SIZE), cases(gpu, SIZE), strict=True):
                expected, cpu_s = _measure(cpu, on_cpu)
                try:
                    found, gpu_s = _measure(gpu, on_gpu)
                except Exception as error:  # one missing CUDA library should not hide the other results
                    yield Result(on_cpu.name, np.nan, on_cpu.tolerance, cpu_s, np.nan, repr(error))
                else:
                    yield Result(on_cpu.name, max(map(difference, found, expected)), on_cpu.tolerance, cpu_s, gpu_s)
