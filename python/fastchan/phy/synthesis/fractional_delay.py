"""A delay between samples, as a sinc in a Kaiser window, and the part of the band on which that holds."""

import math
import warnings
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import Array, Backend
from fastchan._checks import positive

# Within -58 dB on this share of the band. The rest of the band shrinks in proportion to the length.
_HALF_LENGTH, _SHARE, _KAISER_BETA = 12, 0.82, 6.2
_MAX_SHARE = 0.999
_SEGMENTS, _SEGMENT_LENGTH, _MAIN_LOBE_BINS = 8, 256, 2
_LOADED = 0.25  # of the signal's own density; the skirts of OFDM symbols stay far below


def half_length(bandwidth_hz: float | None, sample_rate_hz: float) -> int:
    """The samples on each side that a signal so wide needs."""
    if bandwidth_hz is None:
        return _HALF_LENGTH
    share = positive("bandwidth_hz", bandwidth_hz) / sample_rate_hz
    if share < 1e-5:
        raise ValueError(f"bandwidth_hz is {bandwidth_hz:g}, at a sample rate of {sample_rate_hz:g}: give it in Hz")
    if share > _MAX_SHARE:
        raise ValueError(
            f"bandwidth_hz is {share:.1%} of the sample rate, and the limit is {_MAX_SHARE:.1%}: samples cannot tell "
            "the band's two edges apart, which a delay turns opposite ways. Oversample, as by a larger FFT"
        )
    return max(_HALF_LENGTH, math.ceil(round(_HALF_LENGTH * (1 - _SHARE) / (1 - share), 6)))


def sinc_weights(distances: NDArray[np.float64], half: int) -> NDArray[np.float64]:
    """The weights of the samples that lie `distances` from a delay."""
    inside = abs(distances) < half
    weights, near = np.zeros(distances.shape), distances[inside]
    weights[inside] = np.sinc(near) * np.i0(_KAISER_BETA * np.sqrt(1 - (near / half) ** 2))
    return weights / np.i0(_KAISER_BETA)


def warn_of_loaded_edges(backend: Backend, sent: Array, sample_rate_hz: float) -> None:
    """For the default length. It looks at a few stretches of `sent` [realisation, tx, sample], whatever its size."""
    if not sent.size:
        return
    places, window, edges = _analysis(sent.shape)
    segments = backend.to_host(np.concatenate([sent[place] for place in places])).reshape(len(places), -1)
    density = np.square(abs(np.fft.fft(segments * window))).sum(axis=0, dtype=float)
    if density[edges].max(initial=0) * density.sum() > _LOADED * (density @ density):
        warnings.warn(
            f"the waveform is wider than {_SHARE * sample_rate_hz:g} Hz, the middle {_SHARE:.0%} of the band, and its "
            "edges meet a wrong channel: give its width as bandwidth_hz, or oversample it if it fills the band",
            stacklevel=4,
        )


@lru_cache(maxsize=16)
def _analysis(shape: tuple[int, int, int]) -> tuple[list[tuple[int, int, slice]], NDArray[np.float32], slice]:
    """The stretches to look at, their window, and the bins that it keeps clear of the middle of the band."""
    size = min(shape[2], _SEGMENT_LENGTH)
    corners = np.linspace(0, np.subtract(shape, (1, 1, size)), _SEGMENTS).round().astype(int).tolist()
    edge = math.floor(size * _SHARE / 2) + _MAIN_LOBE_BINS + 1
    places = [(row, tx, slice(start, start + size)) for row, tx, start in corners]
    return places, np.hanning(size).astype(np.float32), slice(edge, max(size + 1 - edge, 0))
