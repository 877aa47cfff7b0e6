"""Choosing the device, and saying what is missing."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fastchan import _backend, maps, phy

GRID = [[1.0, np.nan, 3.0]]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "built without CUDA"),
        ((13000, 0, 0), "no NVIDIA driver"),
        ((13000, 12080, 0), "supports only CUDA 12"),
        ((13000, 13000, 0), "sees no GPU"),
        ((13000, 13000, 1), "pip install cupy-cuda13x"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, state, message):
    monkeypatch.setitem(sys.modules, "fastchan._cuda", state and SimpleNamespace(probe=lambda: state))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=message):
        maps.knn_fill(GRID, device="cuda")
    with pytest.raises(RuntimeError, match=message):
        phy.sound("AWGN", phy.SRS(), 1, 0, 0, device="cuda")


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="'cpu', 'cuda' or 'cuda:N'"):
        maps.knn_fill(GRID, device="gpu")


def test_results_stay_where_the_input_was(device):
    with _backend.backend_for(device=device) as backend:
        grid, xy, values = (backend.array(a) for a in (GRID, [[0, 0], [2, 0], [5, 1]], [1, 3, 4]))
    results = [
        maps.knn_fill(grid),
        *maps.mmse_fill(grid, maps.Shadowing(), 1),
        *maps.quantize(xy, values, 1)[:2],
        maps.KNN().fit(xy, values).predict(xy),
        maps.MMSE().fit(xy, values).predict(xy),
        maps.KNN().fit(xy, values).predict_grid(maps.Grid(0, 0, 1, (2, 2))),
        maps.MMSE(shadowing=maps.Shadowing(stretch=2)).fit(xy, values).predict_grid(maps.Grid(0, 0, 1, (2, 2))),
        phy.sound("EPA5", phy.SRS(), 3, values, 0),
    ]
    assert {type(result) for result in results} == {type(grid)}
    assert results[0].tolist() == [[1, 2, 3]]


def test_cpu_tensors_are_host_arrays():
    import torch

    assert maps.knn_fill(torch.tensor(GRID, requires_grad=True)).tolist() == [[1, 2, 3]]


@pytest.mark.gpu
def test_cuda_tensors_stay_on_the_callers_stream():
    import torch

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        grid = torch.tensor(GRID, device="cuda")
        with _backend.backend_for(grid) as backend:
            assert backend.stream == stream.cuda_stream
        filled = maps.knn_fill(grid)
        assert filled.is_cuda
        assert filled.tolist() == [[1, 2, 3]]
