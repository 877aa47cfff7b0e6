"""Which channel each sample has, and the pools of like channels that one launch serves."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Backend, on_host
from fastchan.phy.channels.channel import Channel
from fastchan.phy.channels.kinds import AnyChannel, Model, as_model
from fastchan.phy.channels.profiles import scaled_profile
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.synthesis.paths import Batch

Channels: TypeAlias = AnyChannel | str | Sequence[Model | str]
Source: TypeAlias = AnyChannel | list[Channel]  # a list is a pool

# Up to here, tables that are kept from call to call repay a launch for each channel.
_MOST_APART = 16


def is_one_channel(channel: Any) -> bool:
    return isinstance(channel, (str, Channel)) or not hasattr(channel, "__len__")


def _as_model(channel: Any, has_spreads: bool) -> Model:
    """Where the call gives the delay spreads, a name such as "TDL-C" needs none of its own."""
    if type(channel) is Channel:
        return channel
    if has_spreads and (profile := scaled_profile(channel)):
        channel = f"{profile}100"
    return as_model(channel)


def _distinct(
    channel: Any, which: ArrayLike | None, count: int, noun: str, has_spreads: bool
) -> tuple[Sequence[AnyChannel], NDArray[np.int64] | None]:
    if is_one_channel(channel):
        if which is None:
            return [channel if isinstance(channel, Recorded) else _as_model(channel, has_spreads)], None
        channel = [channel]
    elif which is None:
        if len(channel) != count:
            raise ValueError(f"{len(channel)} channels for {count} {noun}s: give one a {noun}, or `which` to choose")
        # By identity first, since hashing a channel for every sample costs more than synthesising it.
        channel = list(channel)
        distinct = {id(c): c for c in channel}
        places: dict[Model, int] = {}
        by_id = {key: places.setdefault(_as_model(c, has_spreads), len(places)) for key, c in distinct.items()}
        return list(places), np.array([by_id[id(c)] for c in channel], np.int64)
    channels, chosen = [_as_model(c, has_spreads) for c in channel], on_host(which)
    if chosen.shape != (count,) or chosen.dtype.kind not in "iu" or ((chosen < 0) | (chosen >= len(channels))).any():
        raise ValueError(f"which must hold {count} whole numbers from 0 to {len(channels) - 1}, one a {noun}")
    return channels, chosen.astype(np.int64)


class Mixture:
    """The distinct `channels` of a call, and the `sources` that make them.

    `chosen` [sample] is each sample's place among the sources, or None if there is only one channel.
    """

    def __init__(
        self, channel: Any, which: ArrayLike | None, count: int, noun: str, has_spreads: bool, may_pool: bool = True
    ) -> None:
        self.channels, self.chosen = _distinct(channel, which, count, noun, has_spreads)
        self.sources: Sequence[Source] = self.channels
        self._members: NDArray[np.int64] | None = None
        if self.chosen is not None and len(self.channels) > _MOST_APART and may_pool:
            pools: dict[Hashable, list[int]] = {}
            for place, own in enumerate(self.channels):
                pools.setdefault(own._family if isinstance(own, Channel) else place, []).append(place)
            sources, members = np.empty((2, len(self.channels)), np.int64)
            for source, places in enumerate(pools.values()):
                sources[places], members[places] = source, np.arange(len(places))
            found: list[Any] = [[self.channels[place] for place in places] for places in pools.values()]
            self.sources = [pool if len(pool) > 1 else pool[0] for pool in found]
            self.chosen, self._members = sources[self.chosen], members[self.chosen]

    def shares(self, backend: Backend, batch: Batch, start: int) -> Iterator[tuple[int, Batch]]:
        """Each source's place, with its share of the batch that begins at sample `start`."""
        if self.chosen is None:
            yield 0, batch
            return
        chosen, asarray = self.chosen[start : start + batch.count], backend.xp.asarray
        for source in np.flatnonzero(np.bincount(chosen)).tolist():
            rows = np.flatnonzero(is_own := chosen == source)
            share = replace(batch, rows=asarray(rows), count=len(rows))
            if self._members is not None and isinstance(self.sources[source], list):
                share.members = asarray(self._members[start : start + batch.count] * is_own)
            yield source, share
