"""Sounding a channel with SRS."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import whole_number
from fastchan._progress import Bar
from fastchan.phy.channel import Channel, as_channel
from fastchan.phy.impairments import Impairments, checked_impairments
from fastchan.phy.recorded import AnyChannel, Recorded
from fastchan.phy.srs import MAX_SLOT, SRS, checked_srs
from fastchan.phy.streams import philox_key
from fastchan.phy.synthesis import MAX_ANTENNAS, Batch, Synthesizer, allocate_output, synthesizer_for

_MAX_LAYOUTS = 64


class _Layout(NamedTuple):
    synthesizer: Synthesizer
    times_s: Array  # [1, symbol], of slot 0
    reference: int | None  # the synthesiser's first subcarrier, if any port or symbol starts elsewhere


_layouts: dict[tuple[Any, ...], _Layout] = {}


def _layout(backend: Backend, channel: AnyChannel, srs: SRS, num_rx: int) -> _Layout:
    key = backend.device, backend.stream, channel, srs, num_rx
    if (layout := _layouts.get(key)) is None:
        times, first = srs.times_s(0), srs.first_subcarriers(0)
        synthesizer = synthesizer_for(backend, channel, srs.num_ports, num_rx, srs.frequencies_hz(0)[0, 0, 0], times[0])
        layout = _Layout(synthesizer, backend.array(times), int(first[0, 0, 0]) if srs.hops or np.ptp(first) else None)
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        if isinstance(channel, Channel):  # a recording may be large, and is not kept alive
            _layouts[key] = layout
    return layout


def _mixture(
    channel: Any, which: ArrayLike | None, num_slots: int
) -> tuple[Sequence[AnyChannel], NDArray[np.int64] | None]:
    """The distinct channels, and which of them each slot has."""
    if isinstance(channel, Recorded) and which is None:
        return [channel], None
    if isinstance(channel, Channel | str) or not hasattr(channel, "__len__"):
        channel = [channel]
    elif which is None:
        if len(channel) != num_slots:
            raise ValueError(f"{len(channel)} channels for {num_slots} slots: give one a slot, or `which` to choose")
        # By identity first, since hashing a channel for every slot costs more than synthesising it.
        channel = list(channel)
        distinct = {id(c): c for c in channel}
        places: dict[Channel, int] = {}
        by_id = {key: places.setdefault(as_channel(c), len(places)) for key, c in distinct.items()}
        return list(places), np.array([by_id[id(c)] for c in channel], np.int64)
    channels = [as_channel(c) for c in channel]
    if which is None:
        return channels, None
    chosen = np.asarray(which)
    if (
        chosen.shape != (num_slots,)
        or chosen.dtype.kind not in "iu"
        or ((chosen < 0) | (chosen >= len(channels))).any()
    ):
        raise ValueError(f"which must hold {num_slots} whole numbers from 0 to {len(channels) - 1}, one a slot")
    return channels, chosen


def _noise_std(backend: Backend, snr_db: Any, num_slots: int) -> Array | None:
    if snr_db is None:
        return None
    snr = backend.array(snr_db, name="snr_db").reshape(-1)
    if len(snr) not in (1, num_slots) or np.ndim(snr_db) > 1:
        raise ValueError(f"snr_db must be one number or {num_slots}, one a slot, not of shape {list(np.shape(snr_db))}")
    if len(snr) and not snr.min() >= -200:
        raise ValueError(f"snr_db must be at least -200 and not NaN, but holds {float(snr.min())}")
    return backend.xp.exp(snr * (-np.log(10) / 20))


def sound(
    channel: AnyChannel | str | Sequence[Channel | str],
    srs: SRS,
    num_slots: int,
    snr_db: ArrayLike | None,
    seed: int,
    *,
    num_rx: int = 2,
    first_slot: int = 0,
    continuous: bool = False,
    impairments: Impairments | None = None,
    which: ArrayLike | None = None,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """The descrambled SRS, complex64 [slot, rx, port, symbol, subcarrier]: the channel plus noise.

    Ports are taken as perfectly separated; `receive` gives their sum. `snr_db` is one number or one a slot,
    per resource element and antenna; None gives the noiseless channel. To mix channels give one a slot,
    or a short list and each slot's index in `which`. Slots fade independently unless `continuous`;
    those of a `Recorded` channel always follow one another.
    A slot depends only on `seed`, `stream` and its number, so calls with `first_slot` join up.
    With `device="cuda"` the result is a CuPy array.
    """
    srs, impairments = checked_srs(srs), checked_impairments(impairments)
    num_slots, num_rx = (
        whole_number("num_slots", num_slots, 0),
        whole_number("num_rx", num_rx, 1, MAX_ANTENNAS),
    )
    first_slot, key = whole_number("first_slot", first_slot, 0, MAX_SLOT), philox_key(seed, stream)
    with backend_for(snr_db, device=device, result_on_device=True) as backend, Bar("Sounding") as bar:
        out = allocate_output(backend, (num_slots, num_rx, srs.num_ports, srs.num_symbols, srs.num_subcarriers))
        channels, chosen = _mixture(channel, which, num_slots)
        layouts = [_layout(backend, c, srs, num_rx) for c in channels]
        noise_std = _noise_std(backend, snr_db, num_slots)
        if isinstance(channel, Recorded):
            ends_s = srs.times_s([first_slot, first_slot + max(num_slots - 1, 0)])
            channel.check_covers(ends_s.min(), ends_s.max(), num_rx, srs.num_ports)
            continuous, noise_std = True, None if noise_std is None else noise_std * channel.mean_power**0.5
        step = min((layout.synthesizer.rows_at_once(backend, srs.num_symbols) for layout in layouts), default=1)
        for start in range(0, num_slots, step):
            part, count = slice(start, start + step), min(step, num_slots - start)
            batch = Batch(key, first_slot + start, count, layouts[0].times_s, bool(continuous))
            batch.noise_std = noise_std if noise_std is None or len(noise_std) == 1 else noise_std[part]
            _add_tables(backend, batch, srs, layouts[0].reference, impairments, num_rx)
            for index, layout in enumerate(layouts):
                if chosen is None:
                    layout.synthesizer.respond(backend, batch, out[part])
                elif len(rows := np.flatnonzero(chosen[part] == index)):
                    own = replace(batch, rows=backend.xp.asarray(rows), count=len(rows))
                    layout.synthesizer.respond(backend, own, out[part])
            bar((start + count) / num_slots)
        return backend.give(out)


def _add_tables(
    backend: Backend,
    batch: Batch,
    srs: SRS,
    reference: int | None,
    impairments: Impairments | None,
    num_rx: int,
) -> None:
    """Give the batch what changes from slot to slot."""
    if batch.one_trajectory or reference is not None:
        slots = np.arange(batch.first_slot, batch.first_slot + batch.count)
        if batch.one_trajectory:
            batch.times_s = backend.array(srs.times_s(slots))
        if reference is not None:
            first = srs.first_subcarriers(slots if srs.hops else 0)
            batch.shifts_hz = backend.array((first - reference) * srs.spacing_hz)
    if impairments is not None:
        once = batch.one_trajectory and not impairments.per_occasion
        span = (0, 1) if once else (batch.first_slot, batch.count)
        batch.impairments = table = impairments.table(backend, batch.key, *span, num_rx)
        if batch.one_trajectory and not once:
            table[:, 2] = impairments.table(backend, batch.key, 0, 1, num_rx)[0, 2]
        table[:, 0] = backend.xp.exp(table[:, 0] * (np.log(10) / 20))
