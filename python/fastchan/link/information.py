"""The mutual information of Gray-mapped QAM with bitwise decoding, and the effective SNR that it defines."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Resident, backend_for

ORDERS = (2, 4, 6, 8)  # bits a symbol
_STEP_DB = 0.025
_SNRS_DB = np.arange(-40, 45, _STEP_DB)


@cache
def _shortfall(qm: int) -> Vector:
    """qm less the information, at each of _SNRS_DB: twice that of one axis's PAM, by Gauss-Hermite quadrature."""
    count, coarse_db = 2 ** (qm // 2), np.arange(-40, 46, 0.5)
    index = np.arange(count)
    points = (2 * index - count + 1) / np.sqrt(2 * (count**2 - 1) / 3) * 10 ** (coarse_db[:, None] / 20)
    nodes, weights = np.polynomial.hermite.hermgauss(48)
    metric = -(((points[:, :, None] - points[:, None])[:, :, None] + nodes[:, None]) ** 2)  # [snr, sent, noise, other]
    likelihood, lost = np.exp(metric), np.zeros(len(coarse_db))
    for bit in range(qm // 2):
        label = (index ^ index >> 1) >> bit & 1
        same = (label[:, None] == label)[:, None]
        ratio = (likelihood * ~same).sum(axis=3) / (likelihood * same).sum(axis=3)
        lost += 2 * (np.log1p(ratio) @ weights).mean(axis=1) / np.sqrt(np.pi) / np.log(2)
    # The small falling term keeps the curve invertible where the constellation is saturated.
    lost += 1e-9 * 10 ** (-(coarse_db + 40) / 20)
    return np.exp(PchipInterpolator(coarse_db, np.log(lost))(_SNRS_DB))


def information_bits(snr_db: Any, qm: int) -> Vector:
    return qm - np.interp(snr_db, _SNRS_DB, _shortfall(qm))


def snr_db_for(bits: Any, qm: int) -> Vector:
    """The SNR at which the constellation carries `bits` a symbol."""
    return np.interp(-np.log(np.maximum(qm - bits, 1e-300)), -np.log(_shortfall(qm)), _SNRS_DB)


@cache
def information() -> jobs.Information:
    shortfall = np.column_stack([_shortfall(qm) for qm in ORDERS])
    return jobs.Information(shortfall=shortfall, rows=len(_SNRS_DB), first_db=_SNRS_DB[0], step_db=_STEP_DB)


def effective_snr_db(sinr: NDArray[Any], device: str | None = None) -> Vector:
    """[slot, order]: the flat SNR with the same mean information as the linear `sinr` [slot, element]."""
    with backend_for(device=device) as backend:
        xp = backend.xp
        out = xp.empty((len(sinr), len(ORDERS)))
        backend.run(
            jobs.EffectiveSnr(
                sinr=xp.asarray(sinr, np.float32, order="C"),
                count=len(sinr),
                elements=sinr.shape[1],
                information=Resident(information()).on(backend),
                out=out,
            )
        )
        return backend.to_host(out)
