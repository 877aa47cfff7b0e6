"""SRS on the carrier's resource grid: as received, and back to the descrambled signal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, backend_for
from fastchan._checks import whole_number
from fastchan.phy.srs.layout import MAX_SLOT, SRS, checked_srs
from fastchan.phy.synthesis.sounding import sound
from fastchan.phy.synthesis.synthesizer import allocate_output


def _places(xp: Any, srs: SRS, slots: NDArray[np.int64]) -> Iterator[tuple[Any, int, int, slice]]:
    """Each (rows, port, symbol, subcarriers) that SRS takes, with the slots that hop alike together."""
    first = srs.first_subcarriers(slots if srs.hops else 0)
    for port, symbol in np.ndindex(first.shape[1:]):
        for start in np.unique(first[:, port, symbol]).tolist():
            rows = xp.asarray(np.flatnonzero(first[:, port, symbol] == start)) if srs.hops else slice(None)
            yield rows, port, symbol, slice(start, start + srs.comb * srs.num_subcarriers, srs.comb)


def _pilots(srs: SRS, slots: NDArray[np.int64]) -> NDArray[np.complex64]:
    """To multiply [slot, rx, port, symbol, subcarrier] by."""
    return srs.pilots(0 if srs.hopping == "neither" else slots)[:, None]


def receive(channel: Any, srs: SRS, num_slots: int, snr_db: ArrayLike | None, seed: int, **options: Any) -> Array:
    """The SRS symbols as they are received, before descrambling.

    The ports add up, each with an equal share of power.

    Args:
        channel: As for `sound`.
        srs: The SRS to send.
        num_slots: How many.
        snr_db: Per resource element and antenna: one number, or [slot]; None for no noise.
        seed: The same seed gives the same draws.
        **options: The other options of `sound`.

    Returns:
        Complex64 [slot, rx, symbol, subcarrier of the carrier]. Elements that carry no SRS are 0.
    """
    noisy = sound(channel, srs, num_slots, snr_db, seed, **options)
    with backend_for(noisy) as backend:
        xp, noisy = backend.xp, backend.array(noisy, np.complex64)
        slots = options.get("first_slot", 0) + np.arange(num_slots)
        grid = allocate_output(backend, (num_slots, noisy.shape[1], srs.num_symbols, srs.carrier_subcarriers))
        grid.fill(0)
        if srs.num_ports > 1:
            clean = backend.array(sound(channel, srs, num_slots, None, seed, **options), np.complex64)
            # Ports that share a comb share its noise, which the first of them brings.
            first_on_comb = np.unique(srs.port_layout()[0], return_index=True)[1]
            brings_noise = xp.asarray(np.isin(np.arange(srs.num_ports), first_on_comb)[:, None, None])
            noisy = clean * srs.num_ports**-0.5 + (noisy - clean) * brings_noise
        noisy *= xp.asarray(_pilots(srs, slots))
        for rows, port, symbol, subcarriers in _places(xp, srs, slots):
            grid[rows, :, symbol, subcarriers] += noisy[rows, :, port, symbol]
        return backend.give(grid)


def port_window(srs: SRS) -> NDArray[np.bool_] | None:
    """The delay bins that `descramble` keeps for a port, mostly positive ones; None if no ports share a comb."""
    sharing, length = srs.num_ports // len(set(srs.port_layout()[0])), srs.num_subcarriers
    width = max(1, length // sharing)
    return (np.arange(length) + width // 4) % length < width if sharing > 1 else None


def descramble(grid: ArrayLike, srs: SRS, first_slot: int = 0) -> Array:
    """Take the SRS out of resource grids, and divide it by the pilots.

    Ports that share a comb are separated by a window in delay, which leaks a little at the band's edges and also
    narrows the noise.

    Args:
        grid: Complex [slot, rx, symbol, subcarrier], with the SRS symbols or all 14, from the carrier's first
            subcarrier on.
        srs: The SRS that was sent.
        first_slot: The first grid's SRS number, which hopping depends on.

    Returns:
        Complex64 [slot, rx, port, symbol, subcarrier].

    Raises:
        ValueError: The shape does not fit the layout.
    """
    srs, first_slot = checked_srs(srs), whole_number("first_slot", first_slot, 0, MAX_SLOT)
    with backend_for(grid) as backend:
        xp, elements = backend.xp, backend.array(grid, np.complex64, "grid")
        shape = elements.shape
        if len(shape) != 4 or shape[2] not in (srs.num_symbols, 14) or shape[3] < srs.carrier_subcarriers:
            raise ValueError(
                f"grid must have shape [slot, rx, {srs.num_symbols} or 14 symbols, "
                f"at least {srs.carrier_subcarriers} subcarriers] for this SRS, not {list(shape)}"
            )
        slots = first_slot + np.arange(shape[0])
        first_symbol = int(srs.symbols[0]) if shape[2] == 14 else 0
        y = xp.empty((*shape[:2], srs.num_ports, srs.num_symbols, srs.num_subcarriers), np.complex64)
        for rows, port, symbol, subcarriers in _places(xp, srs, slots):
            y[rows, :, port, symbol] = elements[rows, :, first_symbol + symbol, subcarriers]
        y *= xp.asarray(_pilots(srs, slots).conj() * np.float32(srs.num_ports**0.5))
        if (window := port_window(srs)) is not None:
            y = xp.fft.fft(xp.fft.ifft(y) * xp.asarray(window)).astype(np.complex64)
        return backend.give(y)
