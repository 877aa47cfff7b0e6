"""Ports that `descramble` separated, put together again.

Its window in delay leaks, colours the noise and smears a spur. It also loses nothing, so the front end starts afresh.
"""

import numpy as np

from fastchan._backend import Array, array_module
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout
from fastchan.phy.synthesis.resource_grid import port_window


def rejoined(slots: Array, layout: Layout) -> tuple[Array, int]:
    """With all the ports of its comb in each port's place, and their number; or as they are, and 1."""
    if not isinstance(layout, SRS) or (window := port_window(layout)) is None:
        return slots, 1
    xp, (combs, shifts) = array_module(slots), layout.port_layout()
    delays = abs(xp.fft.ifft(slots[:, :, 0, 0])).astype(float) ** 2
    if not delays[..., ~window].sum() < 1e-10 * delays.sum():
        return slots, 1
    turns = xp.asarray(np.exp(2j * np.pi * np.outer(shifts, np.arange(slots.shape[-1])))[:, None].astype(np.complex64))
    on_comb, joined = slots * turns, xp.empty(slots.shape, np.complex64)
    for port, comb in enumerate(combs):
        joined[:, :, port] = on_comb[:, :, np.flatnonzero(combs == comb)].sum(axis=2) * turns[port].conj()
    return joined, int((combs == combs[0]).sum())
