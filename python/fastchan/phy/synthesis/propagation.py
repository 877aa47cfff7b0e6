"""An IQ waveform through a channel."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastchan._backend import Array, Backend, backend_for, untraced, wants_gradient
from fastchan._checks import number, whole_number
from fastchan.phy.channels.antennas import MAX_ANTENNAS
from fastchan.phy.channels.kinds import AnyChannel, as_any_channel
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.srs.layout import MAX_SLOT
from fastchan.phy.synthesis.fractional_delay import half_length, warn_of_loaded_edges
from fastchan.phy.synthesis.parameters import Parameters, antenna_count, warn_of_gradients
from fastchan.phy.synthesis.passage import Passage, margins
from fastchan.phy.synthesis.streams import philox_key
from fastchan.phy.synthesis.synthesizer import check_output

MAX_SAMPLE = 2**52  # so that float64 holds a sample's number
_END: Any = object()


def _checked_rate(sample_rate_hz: float) -> float:
    rate = number("sample_rate_hz", sample_rate_hz, 0, 1e11)
    if rate < 1e3 or (rate < 1e4 and rate % 1):  # as 1966.08
        raise ValueError(f"sample_rate_hz is {rate:g}, too slow for a waveform: for {rate:g} MHz, give {rate:g}e6")
    return rate


def _waveform(backend: Backend, name: str, values: Any, like: Array | None = None) -> Array:
    waveform = backend.array(values, np.complex64, name)
    if waveform.ndim not in (2, 3) or not 1 <= waveform.shape[-2] <= MAX_ANTENNAS:
        raise ValueError(
            f"{name} must be [tx, sample] or [realisation, tx, sample], with 1 to {MAX_ANTENNAS} antennas, "
            f"not of shape {list(waveform.shape)}"
        )
    if like is not None and waveform.shape[:-1] != like.shape[:-1]:
        raise ValueError(f"{name} has shape {list(waveform.shape)}, which does not continue {list(like.shape)}")
    return waveform


@untraced
def propagate(
    channel: AnyChannel | str,
    samples: ArrayLike,
    sample_rate_hz: float,
    *,
    seed: int,
    num_rx: int | None = None,
    snr_db: ArrayLike | None = None,
    bandwidth_hz: float | None = None,
    first_sample: int = 0,
    before: ArrayLike | None = None,
    after: ArrayLike | None = None,
    first_realization: int = 0,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """Send a waveform through a fading channel.

    Sample i meets the channel of `tap_gains` at time (`first_sample` + i) / `sample_rate_hz`, and nothing but the paths
    delays it. The waveform is silent beyond its ends, unless `before` and `after` are given; with those, pieces join up
    bit for bit. If any of the three is a tensor that needs gradients, the result is a tensor that passes them back.

    Args:
        channel: A channel, a drop, a name or a `phy.Recorded`.
        samples: Complex [tx, sample], or [realisation, tx, sample].
        sample_rate_hz: Their rate.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas; by default those of the channel's array, or 2.
        snr_db: Adds white noise of power 10^(-snr_db / 10) to each sample, whatever the signal's power: one number, or
            [realisation].
        bandwidth_hz: The width of the band about 0 Hz on which the filter must hold: up to 99.9% of the rate, and 82%
            by default. Without it, a wider waveform brings a warning.
        first_sample: The number of the first sample.
        before: The samples that came before; those that count are as many as in `after`, and the longest delay.
        after: The samples that come after; 12 count, or 2.16 / (1 - `bandwidth_hz` / `sample_rate_hz`) if that is more.
        first_realization: The number of the first realisation.
        stream: A number or a name; each has draws of its own.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.

    Returns:
        What arrives, complex64 [rx, sample], with the realisations in front if they were given.

    Raises:
        ValueError: The shapes do not fit, the rate looks like one in MHz, or a recording ends too soon.
    """
    channel, key, rate = as_any_channel(channel), philox_key(seed, stream), _checked_rate(sample_rate_hz)
    first_sample = whole_number("first_sample", first_sample, 0, MAX_SAMPLE)
    first_realization = whole_number("first_realization", first_realization, 0, MAX_SLOT)
    num_rx, half = antenna_count("num_rx", num_rx, [channel], 2), half_length(bandwidth_hz, rate)
    given: dict[str, Any] = {"before": before, "samples": samples, "after": after}
    given = {name: part for name, part in given.items() if part is not None or name == "samples"}
    needs_gradients = any(map(wants_gradient, given.values()))
    plain = {name: part.detach() if wants_gradient(part) else part for name, part in given.items()}
    with backend_for(samples, device=device, result_on_device=True) as backend:
        shape = list(getattr(samples, "shape", ()))
        if len(shape) in (2, 3) and shape[-2] <= MAX_ANTENNAS:
            check_output((*shape[:-2], num_rx, shape[-1]))  # before any copy is made
        sent = _waveform(backend, "samples", plain["samples"])
        parts = [sent if name == "samples" else _waveform(backend, name, part, sent) for name, part in plain.items()]
        parts = [part if part.ndim == 3 else part[None] for part in parts]
        count, (num_tx, num_samples) = len(parts[0]), sent.shape[-2:]
        if isinstance(channel, Recorded):
            channel.check_one_realization(first_realization + count)
            channel.check_covers(first_sample / rate, (first_sample + num_samples - 1) / rate, num_rx, num_tx)
        start = 0 if before is None else -parts[0].shape[2]
        spans = [range(start, start := start + part.shape[2]) for part in parts]
        sizes, noise = (
            (count, num_rx, num_tx, num_samples),
            Parameters(backend, [channel], count, "realisation", snr_db),
        )
        passage = Passage(channel, key, rate, half, sizes, first_sample, first_realization, spans, noise)
        if bandwidth_hz is None and passage.filter(backend).interpolates:
            warn_of_loaded_edges(backend, parts[before is not None], rate)
        if not needs_gradients:
            out = passage.forward(backend, parts)
            return backend.give(out if sent.ndim == 3 else out[0])
    from fastchan.phy.synthesis.gradients import with_gradients

    out = with_gradients(passage, list(given.values()), backend.device)
    return out if sent.ndim == 3 else out[0]


def propagate_pieces(
    channel: AnyChannel | str,
    pieces: Iterable[ArrayLike],
    sample_rate_hz: float,
    *,
    first_sample: int = 0,
    device: str | None = None,
    **options: Any,
) -> Iterator[Array]:
    """`propagate` for a waveform that comes piece by piece, in constant memory.

    Args:
        channel: A channel, a drop, a name or a `phy.Recorded`.
        pieces: Complex [tx, sample], of any lengths.
        sample_rate_hz: Their rate.
        first_sample: The number of the first sample.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.
        **options: The other options of `propagate`; `seed` is needed.

    Yields:
        Complex64 [rx, sample], which join up to the result of one call. Each stops short of the input so far by the
        samples that count in `after`, and a last one brings those. They carry no gradients.
    """
    rate = _checked_rate(sample_rate_hz)
    history, lookahead = margins(as_any_channel(channel), rate, half_length(options.get("bandwidth_hz"), rate))

    def results(position: int) -> Iterator[Array]:
        kept, done = None, 0  # the input's last samples, and how many of them have had their turn
        for piece in itertools.chain(pieces, [_END]):
            if piece is not _END:
                warn_of_gradients("a piece", latest := piece)
            elif kept is None:
                return
            with backend_for(latest, device=device, result_on_device=True) as backend:
                if piece is not _END:
                    new = _waveform(backend, "each piece", piece, kept)
                    kept = new if kept is None else np.concatenate([kept, new], axis=-1)
                assert kept is not None
                end = max(kept.shape[-1] - lookahead * (piece is not _END), done)
                around = {"before": kept[..., :done], "after": kept[..., end:], "first_sample": position}
                result = backend.give(propagate(channel, kept[..., done:end], sample_rate_hz, **around, **options))
                position += end - done
                kept, done = kept[..., max(end - history, 0) :].copy(), min(end, history)
            yield result

    return results(first_sample)
