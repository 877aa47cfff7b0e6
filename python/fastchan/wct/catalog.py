"""A list of channel types on one SRS layout, and the checks that every recogniser makes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._checks import whole_number
from fastchan.phy.channels.channel import Channel, as_channel
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout, checked_layout
from fastchan.phy.synthesis.impairments import Impairments

DEFAULT_TYPES = tuple(map(Channel.parse, ("AWGN", "EPA5-low", "EPA5-high", "EVA5-low", "EVA5-high")))
UNKNOWN = "unknown"
MAX_TYPES = 256
MAX_ANTENNAS = 8


def default_types(num_links: int) -> tuple[Channel, ...]:
    """`DEFAULT_TYPES`, without the highly correlated ones if one pair of antennas leaves nothing to correlate."""
    return tuple(channel for channel in DEFAULT_TYPES if num_links > 1 or channel.correlation == "low")


class Recognizer:
    """`types` are the channels to tell apart, and `names` their names, in the order of `predict_proba`."""

    def __init__(self, types: Iterable[Channel | str], srs: Layout | None, num_rx: int) -> None:
        self.srs: Any = SRS() if srs is None else checked_layout(srs)
        self.num_rx = whole_number("num_rx", num_rx, 1, MAX_ANTENNAS)
        if types is DEFAULT_TYPES:
            types = default_types(self.num_rx * self.srs.num_ports)
        self.types = tuple(map(as_channel, [types] if isinstance(types, Channel | str) else types))
        self.names = [channel.name for channel in self.types]
        self.slot_shape = self.num_rx, self.srs.num_ports, self.srs.num_symbols, self.srs.num_subcarriers
        if not 1 <= len(self.types) <= MAX_TYPES:
            raise ValueError(f"types must list 1 to {MAX_TYPES} channels, not {len(self.types)}")
        antennas = self.srs.num_ports, self.num_rx
        for a, b in itertools.combinations(self.types, 2):
            same_taps = a.taps == b.taps and a.doppler_hz == b.doppler_hz and not (a.is_cdl or b.is_cdl)
            if same_taps and (
                a.is_awgn or np.allclose(a.correlation_matrix(*antennas), b.correlation_matrix(*antennas))
            ):
                raise ValueError(
                    f"{a} and {b} cannot be told apart: with {antennas[0]} transmit and {antennas[1]} receive "
                    "antennas they are the same channel; keep one of them"
                )
            if a.name == b.name:
                raise ValueError(f"two different types are both named {a}: their labels could not be told apart")

    def _check_receiver(self, impairments: Impairments | None) -> None:
        """Refuse slots from a receiver that this recogniser is known to misread."""

    def _check_shape(self, y: Any) -> Any:
        """`y` as [slot, rx, port, symbol, subcarrier]; one slot may come without its first axis."""
        shape = tuple(y.shape)
        if shape[-4:] != self.slot_shape or len(shape) > 5:
            raise ValueError(
                f"y has shape {list(shape)}, but this recogniser's layout needs "
                f"[slots, {', '.join(map(str, self.slot_shape))}] "
                "(slot, rx, port, symbol, subcarrier): make it with the same SRS and num_rx"
            )
        return y[None] if len(shape) == 4 else y

    def _label_indices(self, labels: Any) -> NDArray[np.int64]:
        """Indices into `types`, from indices, names or channels."""
        given = np.asarray(labels)
        if given.dtype.kind in "iu" and ((given >= 0) & (given < len(self.types))).all():
            return given.astype(np.int64)
        distinct, which = np.unique(given.astype(str), return_inverse=True)
        if strangers := [name for name in distinct.tolist() if name not in self.names]:
            raise ValueError(f"labels hold {strangers[0]!r}; they must be indices or names of {self.names}")
        return np.array([self.names.index(name) for name in distinct], np.int64)[which]


def softmax(scores: NDArray[Any]) -> NDArray[np.float64]:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
