"""The tables that the adapter's kernel needs of a link, and the state of its users."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Backend, Resident, backend_for
from fastchan.link.interpolation import correlations, interpolators
from fastchan.link.model import Link
from fastchan.phy.estimation.delay_spectrum import delay_spectrum
from fastchan.phy.estimation.front_end import Occasions
from fastchan.phy.srs.layout import SRS

_MODES = _PADDING = 16
_BLOCK_RB = 16  # its modes then reach a little further than the cyclic prefix
_BLOCK_TONES = 32  # of phy.Tones, which lie further apart
_LATE_SLOTS = 1024  # an ACK that is later still only steers the price
_PRICE_STEP = 0.025  # what a NACK adds to the log of the price, at a target of 10%
_LEAST_SINR_ERROR_DB = 0.5  # even an exact measure is that of one constellation
_STABLE_DELAY = 25  # grants; with longer delays the step is cut, or the price would swing


def _padded(count: int) -> int:
    return -(-count // _PADDING) * _PADDING


def _modes(offsets_hz: NDArray[np.float64]) -> NDArray[np.complex128]:
    """[tone, mode]: orthonormal, and ordered by their power in a typical channel whose mean delay is 0."""
    cycles = np.subtract.outer(offsets_hz, offsets_hz) / np.ptp(offsets_hz)
    # Delays are in units of one over the width: an exponential profile, and a faint flat one for all the modes' reach.
    typical = np.exp(2j * np.pi * cycles * 0.8) / (1 + 2j * np.pi * cycles * 0.8)
    faint = 1e-2 * np.sinc(cycles * (_MODES - 2)) * np.exp(-2j * np.pi * cycles * (_MODES / 2 - 3))
    return np.linalg.eigh(typical + faint)[1][:, : -_MODES - 1 : -1]


@lru_cache(maxsize=64)
def setup_of(link: Link) -> tuple[Resident[jobs.AdapterSetup], int, int]:
    """With the floats and the whole numbers that a user's state takes."""
    srs, band = link.srs, link.band
    count, judged = srs.num_subcarriers, np.arange(srs.num_subcarriers)[band.judged]
    blocks = math.ceil(srs.num_rb / _BLOCK_RB if isinstance(srs, SRS) else count / _BLOCK_TONES)
    cuts = np.arange(blocks + 1) * count // blocks
    edges: Any = np.column_stack([cuts, np.searchsorted(judged, cuts)])
    most_tones, most_judged = (_padded(int(most)) for most in np.diff(edges, axis=0).max(axis=0))
    bases, on_judged = (np.zeros((blocks, _MODES, most), complex) for most in (most_tones, most_judged))
    for block, ((first, low), (end, high)) in enumerate(pairwise(edges.tolist())):
        modes = _modes(srs.offsets_hz[first:end]).T
        bases[block, : len(modes), : end - first], on_judged[block, : len(modes), : high - low] = (
            modes,
            modes[:, judged[low:high] - first],
        )

    def split(table: NDArray[Any]) -> NDArray[np.float32]:
        return np.stack([table.real, table.imag], axis=-2).astype(np.float32, order="C")

    rarity, rb_of_tone = math.sqrt(0.1 / link.bler_target), delay_spectrum(srs).rb_of_tone
    setup = jobs.AdapterSetup(
        receiver=link._receiver,
        symbols=srs.symbols_together,
        hop_tones=count,
        hops=band.hops,
        hop_rbs=int(rb_of_tone[-1]) + 1,
        blocks=blocks,
        block_tones=most_tones,
        block_judged=most_judged,
        edges=edges.astype(np.int32),
        rbs=rb_of_tone[judged].astype(np.int32),
        frequencies=np.pad(srs.offsets_hz / srs.offsets_hz[-1] - 0.5, (0, _padded(count) + _PADDING - count)).astype(
            np.float32
        ),
        analysis=split(bases.conj().mT),
        synthesis=split(bases),
        judging=split(on_judged),
        dopplers=len(correlations()),
        correlations=correlations(),
        interpolators=interpolators(),
        period=srs.period_slots * max(band.hops // band.pieces_a_slot, 1),
        records=link.delay_slots + _LATE_SLOTS,
        data_lead=link.data_symbols / 28 - (float(srs.symbols.mean()) + 0.5) / 14,
        slot_ms=1e3 * srs.slot_duration_s,
        bler_target=link.bler_target,
        price_step=_PRICE_STEP * rarity / (1 + link.delay_grants / _STABLE_DELAY),
        sinr_error_db=max(link.sinr_error_db or 0, _LEAST_SINR_ERROR_DB),
        harq=link.max_transmissions > 1,
        num_mcs=len(link.schemes.bits),
    )
    with backend_for() as backend:
        backend.run(jobs.AdapterSize(setup=setup, out=(sizes := np.empty(2, np.int64))))
    return Resident(setup), sizes.item(0), sizes.item(1)


def new_state(backend: Backend, link: Link, users: int) -> jobs.AdapterState:
    setup, floats, marks = setup_of(link)
    xp = backend.xp
    return jobs.AdapterState(
        setup=setup.on(backend),
        users=users,
        floats=xp.zeros((users, floats), np.float32),
        marks=xp.zeros((users, marks), np.int64),
    )


def heard_noise(occasions: Occasions) -> NDArray[np.float64]:
    """As the kernel takes it: 0 where an occasion is missing."""
    return occasions.symbol_noise * (occasions.power > 0)
