import numpy as np
import pytest

from fastchan import _backend
from fastchan.cli import gpu_check
from host_cupy import GPU_BACKENDS

on_gpus = pytest.mark.parametrize("device", GPU_BACKENDS, indirect=True)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(gpu_check, "SIZE", 1000)


@on_gpus
def test_the_check_passes(device, command):
    printed = command("info", "--check")
    assert printed.count(" ok\n") == 32
    assert "CuPy" in printed


@on_gpus
@pytest.mark.pipeline
@pytest.mark.parametrize("fault", ["wrong", "unwritten", "raises"])
def test_the_check_finds_a_faulty_kernel(device, command, monkeypatch, fault):
    run = _backend.Backend.run

    def faulty(backend, job):
        run(backend, job)
        if backend.kind == "cuda" and type(job).__name__ == "KnnSearch":
            if fault == "raises":
                raise OSError("a library is missing")
            job.out.ravel()[5] += 1e-3 if fault == "wrong" else np.nan

    monkeypatch.setattr(_backend.Backend, "run", faulty)
    monkeypatch.setattr(gpu_check, "_channel_cases", lambda *_: [])
    with pytest.raises(ValueError, match="the GPU failed in KNN: use the CPU"):
        command("info", "--check")


def test_the_check_needs_a_gpu(command):
    with pytest.raises(ValueError, match="--device must name a GPU"):
        command("info", "--check", "--device", "cpu")
