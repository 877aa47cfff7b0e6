"""An endless torch dataset of fresh channels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from numpy.typing import ArrayLike

from fastchan._backend import Backend, backend_for
from fastchan._checks import whole_number
from fastchan._torch import torch, torch_device
from fastchan.phy.synthesis.fading import checked_axis
from fastchan.phy.synthesis.labels import sample_labels
from fastchan.phy.synthesis.mixtures import Channels
from fastchan.phy.synthesis.ranges import MAX_BATCH, Range, Ranges
from fastchan.phy.synthesis.synthesizer import check_output


class Examples(NamedTuple):
    noisy: torch.Tensor  # complex64 [example, rx, tx, time, frequency]
    clean: torch.Tensor
    parameters: dict[str, torch.Tensor]  # each [example]


def torch_backend(device: torch.device) -> AbstractContextManager[Backend]:
    """The back end that works on torch's current stream of `device`."""
    return backend_for(torch.empty(1, device=device))


def own_batches() -> Iterator[int]:
    """The numbers of this process's batches: a DataLoader's workers share them out."""
    worker = torch.utils.data.get_worker_info()
    return itertools.count(worker.id, worker.num_workers) if worker else itertools.count()


class Batches(torch.utils.data.IterableDataset[Examples]):
    """An endless torch dataset of channel responses, with and without noise.

    A batch is (noisy, clean, parameters). The first two are complex64 [example, rx, tx, time, frequency]. `parameters`
    holds the ranges that were given as float64 [example], and for a list of channels each example's index as "channel".
    A drop adds the labels of `phy.users`, at the first time.
    An example is fixed by its number, so a new iterator repeats the last one. Sets that differ in `seed`, `stream`,
    channels, antennas or any range share no draws. In a DataLoader, use `batch_size=None`; workers share out the
    batches.

    Attributes:
        stream: The stream on which `phy.frequency_response` gives the same realisations.

    Args:
        channel: A channel, a drop or a name; or a list whose entries take turns.
        times_s: Times [time], in seconds.
        frequencies_hz: Offsets [frequency] from the carrier.
        seed: The same seed gives the same draws.
        snr_db: Against the example's `phy.mean_power`, with its antennas' gain: one number, or (lowest, highest) to
            draw uniformly for each example.
        doppler_hz: The same; None keeps the channel's own.
        delay_spread_ns: The same; None keeps the channel's own.
        num_rx: Receive antennas; by default those of the channel's array, or 1.
        num_tx: Transmit antennas; by default those of the channel's array, or 1.
        batch_size: Examples in a batch.
        stream: A number or a name; each has draws of its own.
        device: Where the examples are made: "cpu" (the default), "cuda" or "cuda:N".
    """

    def __init__(
        self,
        channel: Channels,
        times_s: ArrayLike,
        frequencies_hz: ArrayLike,
        *,
        seed: int,
        snr_db: Range = (0, 30),
        doppler_hz: Range | None = None,
        delay_spread_ns: Range | None = None,
        num_rx: int | None = None,
        num_tx: int | None = None,
        batch_size: int = 256,
        stream: int | str = 0,
        device: str | None = None,
    ) -> None:
        self.times_s, self.frequencies_hz = (
            checked_axis("times_s", times_s),
            checked_axis("frequencies_hz", frequencies_hz),
        )
        self.batch_size, self.device = whole_number("batch_size", batch_size, 1, MAX_BATCH), torch_device(device)
        self._ranges = Ranges(
            channel, seed, stream, num_rx, num_tx, snr_db=snr_db, doppler_hz=doppler_hz, delay_spread_ns=delay_spread_ns
        )
        self.stream = self._ranges.stream
        check_output((self.batch_size, *self._ranges.antennas, len(self.times_s), len(self.frequencies_hz)))

    def batch(self, index: int) -> Examples:
        """Batch number `index`: the examples from `index * batch_size` on."""
        first = whole_number("index", index, 0) * self.batch_size
        with torch_backend(self.device) as backend:
            request, drawn = self._ranges.request(backend, self.times_s, first, self.batch_size)
            noisy, clean = (torch.as_tensor(backend.give(h)) for h in request.responses(self.frequencies_hz, True))
            times_s, chosen = self.times_s, drawn.get("channel")
            which = None if chosen is None else backend.to_host(chosen)
            labels = sample_labels(request.channels, which, request.key, first, self.batch_size, times_s[0])
            drawn |= {name: backend.xp.asarray(values) for name, values in labels.items()}
            return Examples(noisy, clean, {name: torch.as_tensor(backend.give(v)) for name, v in drawn.items()})

    def __iter__(self) -> Iterator[Examples]:
        return map(self.batch, own_batches())
