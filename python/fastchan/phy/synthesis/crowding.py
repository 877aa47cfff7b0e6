"""What a cell adds to one user's SRS: other users, a neighbour's SRS, spurs, and occasions that the user skips."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastchan._backend import Array, Backend
from fastchan.phy.srs.layout import SRS
from fastchan.phy.synthesis.impairments import Impairments, uniform_table
from fastchan.phy.synthesis.streams import philox_key

_NEIGHBOR_ID_STEP = 7  # any step that is no multiple of 30 gives another group of sequences


def _shifts(srs: SRS, users: int) -> list[float]:
    """The other users' cyclic shifts, as far apart as they can be, in turns a subcarrier."""
    free = srs.num_cyclic_shifts * len(set(srs.port_layout()[0])) // srs.num_ports
    if users >= free:
        raise ValueError(f"this SRS leaves {free - 1} cyclic shifts for other users, but other_users is {users}")
    return [round(user * free / (users + 1)) / srs.num_cyclic_shifts for user in range(1, users + 1)]


def add_crowding(
    backend: Backend,
    y: Array,
    srs: SRS,
    impairments: Impairments,
    clean: Callable[[int | str, Impairments], Array],
    gain: Array,
    mean_power: float,
    seed: int,
    stream: int | str,
    first_slot: int,
) -> None:
    """Change descrambled `y` in place.

    `clean(stream, impairments)` sounds the same channel, of that `mean_power`, without noise. `gain` is the
    receiver's, for all slots or for each.
    """
    xp, (count, num_rx, _, _, tones) = backend.xp, y.shape
    receiver, slots = impairments.receiver_alone(), first_slot + np.arange(count)
    gain = gain.astype(np.float32).reshape(-1, 1, 1, 1, 1)

    def draws(name: str, limits: list[float], first: int = first_slot, rows: int = count) -> Array:
        return uniform_table(backend, philox_key(seed, f"{stream!r}/{name}"), first, rows, limits)

    def add(name: str, level_db: float, factors: Any) -> None:
        own = clean(f"{stream!r}/{name}", replace(receiver, gain_db=0))
        y[...] += own * gain * xp.asarray((10 ** (level_db / 20) * factors).astype(np.complex64))

    def pilots(layout: SRS) -> Any:
        return layout.pilots(0 if srs.hopping == "neither" else slots)[:, None]

    if impairments.skipped:
        is_skipped = draws("skipped", [0.5])[:, 0] + 0.5 < impairments.skipped
        y[is_skipped] -= clean(stream, receiver)[is_skipped]
    for user, turns in enumerate(_shifts(srs, impairments.other_users)):
        add(f"user {user}", impairments.other_users_db, np.exp(2j * np.pi * turns * np.arange(tones)))
    if impairments.neighbor_db is not None:
        neighbor = replace(srs, sequence_id=(srs.sequence_id + _NEIGHBOR_ID_STEP) % 1024)
        add("neighbor", impairments.neighbor_db, pilots(neighbor) * pilots(srs).conj())
    if impairments.spurs > tones:
        raise ValueError(f"spurs is {impairments.spurs}, but this SRS has {tones} subcarriers")
    if impairments.spurs:
        order = backend.to_host(draws("spur tones", [1.0] * tones, 0, 1))[0]
        order[tones // 2] = -2
        places = xp.asarray(order.argsort()[: impairments.spurs])
        phases = draws("spurs", [np.pi] * (num_rx * impairments.spurs)).reshape(count, num_rx, 1, 1, impairments.spurs)
        spurs = xp.exp(1j * phases) * gain * mean_power**0.5 * 10 ** (impairments.spur_db / 20)
        y[..., places] += (spurs * xp.asarray(pilots(srs).conj())[..., places]).astype(np.complex64)
