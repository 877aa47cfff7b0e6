"""The precoders of TS 38.211 6.3.1.5, and the effective SINR that an MMSE receiver gets with each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._arrays import Vector
from fastchan._backend import Resident, backend_for
from fastchan.link.information import ORDERS, information

PILOTS_AVERAGED = 12  # those of one PRB, by an estimator that does not know the channel's type


class Precoder(NamedTuple):
    layers: int
    tpmi: int
    matrix: NDArray[np.complex128]  # [port, layer]


def precoders(ports: int, max_layers: int) -> list[Precoder]:
    """Those of tables 6.3.1.5-1 and -4, for a user whose ports are coherent."""
    if ports == 1:
        return [Precoder(1, 0, np.ones((1, 1), complex))]
    one = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [1, 1j], [1, -1j]])[..., None] / np.sqrt(2)
    two = np.array([np.sqrt(2) * np.eye(2), [[1, 1], [1, -1]], [[1, 1], [1j, -1j]]]) / 2
    tables = list(enumerate((one, two), 1))[:max_layers]
    return [Precoder(layers, tpmi, matrix) for layers, table in tables for tpmi, matrix in enumerate(table)]


def receiver_of(rx: int, tones: int, choices: list[Precoder], pilots: float = PILOTS_AVERAGED) -> jobs.Receiver:
    codebook = np.zeros((len(choices), 2, 4), np.float32)
    for weights, precoder in zip(codebook, choices, strict=True):
        first, second = np.pad(precoder.matrix, ((0, 2 - len(precoder.matrix)), (0, 0)))
        cross = first.conj() * second
        weights[: precoder.layers] = np.column_stack(
            [abs(first) ** 2, abs(second) ** 2, 2 * cross.real, -2 * cross.imag]
        )
    return jobs.Receiver(
        rx=rx,
        ports=len(choices[0].matrix),
        tones=tones,
        precoders=len(choices),
        codebook=codebook,
        estimation_error=1 / pilots,
        information=information(),
    )


def quality_db(
    receiver: jobs.Receiver,
    h: NDArray[Any],
    times: NDArray[np.int64],
    snr: Vector,
    spans: NDArray[np.int32],
    moments: int = 1,
    unknown: Any = 0,
    device: str | None = None,
) -> Vector:
    """The effective SINR [grant, option, order], where an option is a part of the band with a precoder.

    Each grant meets `h` [rx, port, time, tone] at so many `moments` from its `times` on, with a linear `snr` for a gain
    of 1, on each of its `spans` [grant, part, 2] of tones. `unknown` [time] is power on each port that `h` lacks.
    """
    with backend_for(device=device) as backend:
        out = backend.xp.empty((len(times), spans.shape[1] * receiver.precoders, len(ORDERS)))
        backend.run(
            jobs.LinkQuality(
                receiver=Resident(receiver).on(backend),
                h=backend.array(h, np.complex64).view(np.float32),
                unknown=backend.array(np.broadcast_to(unknown, h.shape[2]), np.float32),
                num_times=h.shape[2],
                moments=moments,
                count=len(times),
                parts=spans.shape[1],
                times=backend.array(times, np.int64),
                snr=backend.array(snr, np.float32),
                spans=backend.array(spans, np.int32),
                out=out,
            )
        )
        return backend.to_host(out)
