"""An endless torch dataset of freshly synthesised slots."""

from collections.abc import Iterable, Iterator

import numpy as np

from fastchan._checks import number, whole_number
from fastchan._torch import torch, torch_device
from fastchan.phy.channels.channel import Channel
from fastchan.phy.srs.layout import SRS, checked_srs
from fastchan.phy.synthesis.batches import own_batches
from fastchan.phy.synthesis.impairments import Impairments, checked_impairments
from fastchan.phy.synthesis.sounding import sound
from fastchan.wct.catalog import Recognizer


class Stream(torch.utils.data.IterableDataset[tuple[torch.Tensor, torch.Tensor]]):
    """An endless torch dataset of freshly synthesised, independent slots, with the types in equal shares.

    A batch is `y`, complex64 [slot, rx, port, symbol, subcarrier], and the labels [slot]. In a DataLoader, use
    `batch_size=None`; workers share out the batches.

    Args:
        types: The channels or their names; a label is a place here.
        srs: The layout; by default `phy.SRS()`.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas.
        snr_db: The (lowest, highest) SNR, between which each slot's is uniform.
        impairments: Those of the receiver; None for an ideal one.
        batch_size: Slots in a batch.
        device: Where they are made: "cpu" (the default), "cuda" or "cuda:N".
    """

    def __init__(
        self,
        types: Iterable[Channel | str],
        srs: SRS | None = None,
        *,
        seed: int,
        num_rx: int = 2,
        snr_db: tuple[float, float] = (0, 30),
        impairments: Impairments | None = None,
        batch_size: int = 2048,
        device: str | None = None,
    ) -> None:
        self.layout, self.seed = Recognizer(types, srs and checked_srs(srs), num_rx), whole_number("seed", seed, 0)
        low, high = snr_db
        self.snr_db = number("snr_db", low), number("the top of snr_db", high, low)
        self.impairments, self.batch_size = checked_impairments(impairments), whole_number("batch_size", batch_size, 1)
        self.device = torch_device(device)

    def batch(
        self, index: int, size: int | None = None, split: str = "train", device: torch.device | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Batch number `index`, of another `size` or on another `device` if given.

        Each `split` has draws of its own.
        """
        size, device, layout = size or self.batch_size, device or self.device, self.layout
        labels = (index * size + np.arange(size)) % len(layout.types)
        snr_db = torch.from_numpy(
            np.random.default_rng([self.seed, index, *split.encode()]).uniform(*self.snr_db, size)
        )
        # With the SNRs on the device, the slots are made there too, on torch's stream.
        y = sound(
            layout.types,
            layout.srs,
            size,
            snr_db.to(device),
            self.seed,
            num_rx=layout.num_rx,
            first_slot=index * size,
            impairments=self.impairments,
            which=labels,
            stream=f"stream/{split}",
        )
        return torch.as_tensor(y), torch.from_numpy(labels).to(device)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return map(self.batch, own_batches())
