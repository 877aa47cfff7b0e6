"""Sounding a channel with SRS."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastchan._backend import Array, Backend, backend_for
from fastchan._checks import whole_number
from fastchan._progress import Bar
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.srs.layout import MAX_SLOT, SRS, checked_srs
from fastchan.phy.synthesis.crowding import add_crowding
from fastchan.phy.synthesis.impairments import Impairments, checked_impairments
from fastchan.phy.synthesis.mixtures import Channels, Mixture, Source
from fastchan.phy.synthesis.parameters import Parameters, angle_arrays, antenna_count
from fastchan.phy.synthesis.paths import Batch
from fastchan.phy.synthesis.streams import philox_key
from fastchan.phy.synthesis.synthesizer import Synthesizer, allocate_output, cached, paths_for


class _Layout(NamedTuple):
    synthesizer: Synthesizer
    times_s: Array  # [1, symbol], of slot 0
    reference: int | None  # the synthesiser's first subcarrier, if any port or symbol starts elsewhere


def _layout(backend: Backend, channel: Source, srs: SRS, num_rx: int) -> _Layout:
    times, first = srs.times_s(0), srs.first_subcarriers(0)
    paths = paths_for(backend, channel, srs.num_ports, num_rx, times[0])
    synthesizer = Synthesizer(backend, paths, srs.frequencies_hz(0)[0, 0, 0])
    return _Layout(synthesizer, backend.array(times), int(first[0, 0, 0]) if srs.hops or np.ptp(first) else None)


def sound(
    channel: Channels,
    srs: SRS,
    num_slots: int,
    snr_db: ArrayLike | None,
    seed: int,
    *,
    num_rx: int | None = None,
    doppler_hz: ArrayLike | None = None,
    delay_spread_ns: ArrayLike | None = None,
    mean_angles_deg: Mapping[str, ArrayLike] | None = None,
    first_slot: int = 0,
    continuous: bool = False,
    impairments: Impairments | None = None,
    which: ArrayLike | None = None,
    stream: int | str = 0,
    device: str | None = None,
) -> Array:
    """Synthesise descrambled SRS: the channel on the sounded subcarriers, plus noise.

    Ports are taken as perfectly separated; `receive` gives their sum. A slot depends only on `seed`, `stream` and its
    number.

    Args:
        channel: A channel, a drop, a name or a `phy.Recorded`; or a list, with one a slot or with `which`.
        srs: The SRS to send.
        num_slots: How many.
        snr_db: Per resource element and antenna: one number, or [slot]; None for no noise.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas; by default those of the channel's array, or 2.
        doppler_hz: Replaces the channel's: one number, or [slot] for independent slots.
        delay_spread_ns: The same.
        mean_angles_deg: Replaces a CDL's, as in {"aoa": [slot], "zod": 95}.
        first_slot: The number of the first, so that calls can continue one another.
        continuous: Whether the slots follow one another on one link, rather than fade independently. Those of a
            recording always do. In a drop they follow user 0, rather than each be a user's.
        impairments: Those of the receiver; None for an ideal one.
        which: Each slot's index [slot] in a list of channels.
        stream: A number or a name; each has draws of its own.
        device: "cpu" (the default), or "cuda" or "cuda:N" for a CuPy result.

    Returns:
        Complex64 [slot, rx, port, symbol, subcarrier].

    Raises:
        ValueError: The lists' lengths differ, or the result would pass 8 GiB.

    Examples:
        >>> phy.sound("EVA5-high", phy.SRS(), num_slots=500, snr_db=10, seed=7).shape
        (500, 2, 1, 2, 96)
    """
    srs, impairments = checked_srs(srs), checked_impairments(impairments)
    num_slots, key = whole_number("num_slots", num_slots, 0), philox_key(seed, stream)
    first_slot = whole_number("first_slot", first_slot, 0, MAX_SLOT)
    mixture = Mixture(channel, which, num_slots, "slot", delay_spread_ns is not None, not continuous)
    channels = mixture.channels
    num_rx, values = antenna_count("num_rx", num_rx, channels, 2), (snr_db, doppler_hz, delay_spread_ns)
    # Looking for a device array costs a small call more than leaving out those that are not given.
    placed = values[:1] if doppler_hz is None and delay_spread_ns is None else values
    with (
        backend_for(*placed, *angle_arrays(mean_angles_deg), device=device, result_on_device=True) as backend,
        Bar("Sounding") as bar,
    ):
        out = allocate_output(backend, (num_slots, num_rx, srs.num_ports, srs.num_symbols, srs.num_subcarriers))
        layouts = [cached(_layout, backend, c, srs, num_rx) for c in mixture.sources]
        parameters = Parameters(backend, channels, num_slots, "slot", *values, mean_angles_deg)
        if isinstance(channel, Recorded):
            ends_s = srs.times_s([first_slot, first_slot + max(num_slots - 1, 0)])
            channel.check_covers(ends_s.min(), ends_s.max(), num_rx, srs.num_ports)
            continuous = True
        elif continuous and parameters.change_the_fading:
            raise ValueError("a continuous trajectory has one doppler_hz, delay_spread_ns and angle, not one a slot")
        step = min([layout.synthesizer.paths.rows_at_once(backend, srs.num_symbols) for layout in layouts], default=1)
        for start in range(0, num_slots, step):
            count = min(step, num_slots - start)
            batch = parameters.give_to(
                Batch(key, first_slot + start, count, layouts[0].times_s, bool(continuous)), start
            )
            _add_tables(backend, batch, srs, layouts[0].reference, impairments, num_rx)
            for index, own in mixture.shares(backend, batch, start):
                layouts[index].synthesizer.respond(backend, own, out[start : start + step])
            bar((start + count) / num_slots)
        if impairments and impairments.is_crowded and num_slots:

            def clean(own_stream: int | str, receiver: Impairments) -> Array:
                options: dict[str, Any] = {"doppler_hz": doppler_hz, "delay_spread_ns": delay_spread_ns, "which": which}
                options |= {"num_rx": num_rx, "first_slot": first_slot, "continuous": continuous, "stream": own_stream}
                options["mean_angles_deg"] = mean_angles_deg
                made = sound(
                    channel, srs, num_slots, None, seed, impairments=receiver, device=backend.device, **options
                )
                return backend.array(made, np.complex64)

            gain = _receiver(backend, impairments, key, first_slot, num_slots, bool(continuous), num_rx)[:, 0]
            power = channel.mean_power if isinstance(channel, Recorded) else 1.0
            add_crowding(backend, out, srs, impairments, clean, gain, power, seed, stream, first_slot)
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
        span = batch.first_slot, batch.count
        batch.impairments = _receiver(backend, impairments, batch.key, *span, batch.one_trajectory, num_rx)


def _receiver(
    backend: Backend, impairments: Impairments, key: int, first_slot: int, count: int, continuous: bool, num_rx: int
) -> Array:
    """The table of `impairments` with a linear gain: one row, or one for each slot."""
    once = continuous and not impairments.per_occasion
    table = impairments._table(backend, key, *((0, 1) if once else (first_slot, count)), num_rx)
    if continuous and not once:
        table[:, 2] = impairments._table(backend, key, 0, 1, num_rx)[0, 2]
    table[:, 0] = backend.xp.exp(table[:, 0] * (np.log(10) / 20))
    return table
