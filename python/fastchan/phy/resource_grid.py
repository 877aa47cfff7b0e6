"""SRS on the carrier's resource grid: as received, and back to the descrambled signal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastchan._backend import Array, backend_for
from fastchan._checks import whole_number
from fastchan.phy.sounding import sound
from fastchan.phy.srs import MAX_SLOT, SRS, checked_srs
from fastchan.phy.synthesis import allocate_output


def receive(channel: Any, srs: SRS, num_slots: int, snr_db: ArrayLike | None, seed: int, **options: Any) -> Array:
    """The SRS symbols as received, complex64 [slot, rx, symbol, subcarrier of the carrier].

    Takes the arguments of `sound`. The ports add up, each with an equal share of the power. Elements
    that carry no SRS are 0.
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
        noisy *= xp.asarray(srs.pilots(slots))[:, None]
        subcarriers = xp.asarray(srs.subcarriers(slots))
        slot, symbol = xp.arange(num_slots)[:, None, None], xp.arange(srs.num_symbols)[:, None]
        by_element = grid.transpose(0, 2, 3, 1)
        for port in range(srs.num_ports):
            by_element[slot, symbol, subcarriers[:, port]] += noisy[:, :, port].transpose(0, 2, 3, 1)
        return backend.give(grid)


def descramble(grid: ArrayLike, srs: SRS, first_slot: int = 0) -> Array:
    """The descrambled SRS [slot, rx, port, symbol, subcarrier] from a resource grid [slot, rx, symbol, subcarrier].

    The grid holds the SRS symbols or all 14, from the carrier's first subcarrier on. Ports that share a comb
    are separated by a window in delay, which leaks a little at the band's edges and also narrows the noise.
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
        symbol = xp.asarray(srs.symbols if shape[2] == 14 else np.arange(srs.num_symbols))[:, None]
        slot, rx = xp.arange(shape[0]).reshape(-1, 1, 1, 1, 1), xp.arange(shape[1]).reshape(-1, 1, 1, 1)
        y = elements[slot, rx, symbol, xp.asarray(srs.subcarriers(slots))[:, None]]
        y *= xp.asarray(srs.pilots(slots).conj() * np.float32(srs.num_ports**0.5))[:, None]
        sharing = srs.num_ports // len(set(srs.port_layout()[0]))
        if sharing > 1:
            length = srs.num_subcarriers
            width = max(1, length // sharing)
            window = (np.arange(length) + width // 4) % length < width  # mostly positive delays
            y = xp.fft.fft(xp.fft.ifft(y) * xp.asarray(window)).astype(np.complex64)
        return backend.give(y)
