"""How the kernels behave inside a program: threads, forks, signals, memory and imports."""

import subprocess
import sys
import textwrap

import pytest

SETUP = """
import numpy as np
from fastchan import maps, phy
rng = np.random.default_rng(0)
def slow_call():
    maps.MMSE(600, maps.Shadowing()).fit(rng.random((600, 2)) * 99, rng.random(600)).predict(rng.random((10**6, 2)))
def peak_mb():
    import resource, sys
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
"""


def run(program, setup=SETUP):
    done = subprocess.run(
        [sys.executable, "-c", setup + textwrap.dedent(program)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_long_kernel_releases_the_gil_and_answers_ctrl_c():
    # Left alone the call takes many minutes, and the signal is sent by Python code in another thread.
    program = """
    import signal, sys, threading, time
    signal.signal(signal.SIGINT, signal.default_int_handler)
    def interrupt(main=threading.get_ident()):
        while type(sys._current_frames()[main].f_locals.get("job")).__name__ != "MmseSearch":
            time.sleep(0.01)
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        slow_call()
    except KeyboardInterrupt:
        print("interrupted", maps.knn_fill([[1, np.nan]]).tolist())
    """
    assert run(program) == "interrupted [[1.0, 1.0]]"


def test_kernels_work_after_fork():
    program = """
    import multiprocessing
    def work(_):
        return float(abs(phy.sound("EVA5", phy.SRS(), 3000, 10, 1)).sum())
    first = work(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(work, range(2)) == [first, first])
    """
    assert run(program) == "True"


@pytest.mark.parametrize(("samples", "side"), [(600_000, 100), (100, 1000)])
def test_map_memory_follows_input_plus_output(samples, side):
    program = f"""
    xy, values, model = rng.random(({samples}, 2)) * {side}, rng.random({samples}), maps.MMSE()
    before = peak_mb()
    model.fit(xy, values).predict_grid(maps.Grid(0, 0, 1, ({side}, {side})), return_std=True)
    print(peak_mb() - before)
    """
    assert float(run(program)) < 20 + (200 * samples + 32 * side**2) / 2**20


def test_synthesis_memory_is_the_output_plus_a_constant():
    program = """
    def batch(i):
        phy.sound("TDL-C300-70", phy.SRS(4), 100_000, 10, 1, first_slot=i * 100_000, impairments=phy.Impairments())
    phy.sound("EVA5", phy.SRS(), 1, 10, 1)
    before = peak_mb()
    for i in range(10):
        batch(i)
    print(peak_mb() - before - 100_000 * 96 * 8 / 2**20)
    """
    assert float(run(program)) < 40


def test_importing_loads_no_heavy_library():
    program = """
    import sys, fastchan, fastchan.cli
    from fastchan import maps, phy
    maps.quantize, maps.knn_fill, maps.mmse_fill, phy.sound
    print([name for name in "torch cupy dask pandas sklearn scipy matplotlib".split() if name in sys.modules])
    """
    assert run(program, setup="") == "[]"


def test_the_blas_limit_is_lifted_by_whichever_thread_leaves_last():
    program = """
    from concurrent.futures import ThreadPoolExecutor
    import scipy.linalg
    from threadpoolctl import threadpool_info, threadpool_limits
    from fastchan._blas import one_blas_thread
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    with ThreadPoolExecutor(1) as setter:  # a thread that has ended no longer controls the pools
        setter.submit(threadpool_limits, 2, "blas").result()
    first, last = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with last:
            other.submit(first.__exit__, None, None, None).result()
            inside = counts()
        print(inside, counts())
    """
    assert run(program, setup="") == "{1} {2}"


def test_every_package_lists_and_explains_itself_without_the_extras():
    program = """
import pydoc, sys
class Without:
    def find_spec(self, name, *_):
        if name in ("torch", "safetensors", "gymnasium", "dask", "distributed", "cupy"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Without())
for name in "fastchan", "fastchan.maps", "fastchan.phy", "fastchan.wct", "fastchan.link":
    exec(f"from {name} import *")
    pydoc.render_doc(name)
print(Adapter.__name__, "Environment" in dir())
link.Environment
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, "`rl` extra" in done.stderr) == ("Adapter False\n", True)
