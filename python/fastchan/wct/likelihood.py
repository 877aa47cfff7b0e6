"""The Bayes classifier of channel types. It needs no training."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._backend import Array, Backend, backend_for, on_host
from fastchan._progress import Bar
from fastchan.phy.channels.channel import Channel
from fastchan.phy.estimation.delay_spectrum import USUAL_TIMING_NS
from fastchan.phy.estimation.doppler import Correlations, Correlator
from fastchan.phy.estimation.estimates import Estimates, Estimator
from fastchan.phy.estimation.flags import Flag
from fastchan.phy.estimation.front_end import FrontEnd, Occasions, batches_of, checked_slots
from fastchan.phy.estimation.running import Running
from fastchan.phy.srs.layout import SRS
from fastchan.phy.srs.tones import Layout
from fastchan.phy.synthesis.impairments import Impairments, checked_impairments
from fastchan.phy.synthesis.resource_grid import port_window
from fastchan.wct import tracking
from fastchan.wct.catalog import DEFAULT_TYPES, UNKNOWN, Recognizer, softmax
from fastchan.wct.scoring import LEAST_EVIDENCE, Scorer, Scores

_ANY_RECEIVER = Impairments()
_REPLACING = int(Flag.OTHER_USERS | Flag.SPUR | Flag.INTERFERENCE | Flag.SMOOTHED)
_BATCH_BYTES = {"cpu": 2**25, "cuda": 2**29}


def mean_timing_ns(scores: Scores, running: Running | None) -> Array:
    """Over the types; and with `running`, over the slots so far."""
    timing_ns = (softmax(scores.log_likelihood) * scores.timing_ns).sum(axis=1)
    total, count = timing_ns * scores.is_heard, scores.is_heard
    if running:
        total, count = running.sums("timing", total), running.sums("slots", count)
    return total / np.where(count > 0, count, np.nan)


def _joined(parts: Iterable[Any]) -> Iterator[Array]:
    """Each field of the batches' tuples."""
    return map(np.concatenate, zip(*parts, strict=True))


class Likelihood(Recognizer):
    """The Bayes classifier of channel types. It needs no training.

    It integrates each type's Gaussian likelihood over the SNR and what the receiver does not know. Other users, spurs
    and dead or duplicated antennas are left out first, as in `phy.estimate`. Slots on a GPU are scored there, and all
    results but the names stay there.

    Args:
        types: The channels to tell apart, or their names. With one antenna and port, the default types lose their
            `high` ones.
        srs: The layout, a `phy.SRS` or `phy.Tones`; by default `phy.SRS()`.
        num_rx: Receive antennas, up to 8.
        impairments: What the receiver may do; None for an ideal one. Any gain or phase range above 0 is taken as wholly
            unknown.

    Attributes:
        names: The types' names, in the order of `predict_proba`.

    Raises:
        ValueError: Two types cannot be told apart, or one is a CDL.

    Examples:
        >>> wct.Likelihood().predict(phy.sound("EVA5-low", phy.SRS(), 1, 25, seed=1)).tolist()
        ['EVA5-low']
    """

    def __init__(
        self,
        types: Iterable[Channel | str] = DEFAULT_TYPES,
        srs: Layout | None = None,
        num_rx: int = 2,
        impairments: Impairments | None = _ANY_RECEIVER,
    ) -> None:
        super().__init__(types, srs, num_rx)
        self.impairments = checked_impairments(impairments)
        self._ranges, self._labels = self.impairments or Impairments(0, 0, 0, 0), np.array([*self.names, UNKNOWN])
        self._scorers: dict[tuple[int, ...], Scorer] = {}
        self._every_antenna = self._scorer(tuple(range(self.num_rx)))

    def _scorer(self, antennas: tuple[int, ...]) -> Scorer:
        if antennas not in self._scorers:
            self._scorers[antennas] = Scorer(self.types, self.srs, self.num_rx, antennas, self._ranges)
        return self._scorers[antennas]

    def _front_end(self, continuous: bool) -> FrontEnd:
        return FrontEnd(self.srs, continuous, self._ranges.timing_ns)

    def _score_cleaned(self, backend: Backend, y: Array, occasions: Occasions) -> Scores:
        """Of slots `y`, whose first hops are those `occasions`. Each is scored on the antennas that it has in use."""
        cleaned, together = occasions.y, self.srs.symbols_together
        if together < self.srs.num_symbols:
            later = [self._front_end(False)(y[:, :, :, hop:]).y for hop in range(together, y.shape[3], together)]
            cleaned = np.concatenate([cleaned, *later], axis=3)
        is_heard = occasions.power > 0
        if not is_heard.all():  # a type's own paths may show a signal that the front end cannot see
            is_weak = ~is_heard & (occasions.flags & int(Flag.OTHER_USERS) == 0)
            cleaned = np.where(is_weak.reshape(-1, 1, 1, 1, 1), y, cleaned)
        scores = self._every_antenna(backend, cleaned, 0)[0]
        if occasions.left_out.any():
            in_use = backend.to_host(occasions.left_out == 0)
            for mask in np.unique(in_use[~in_use.all(axis=1)], axis=0):
                rows, antennas = backend.xp.asarray(np.flatnonzero((in_use == mask).all(axis=1))), np.flatnonzero(mask)
                own = backend.array(cleaned[rows][:, antennas], np.complex64)
                for whole, part in zip(scores, self._scorer(tuple(antennas.tolist()))(backend, own, 0)[0], strict=True):
                    whole[rows] = part
        # What refills a smoothed slot, or one of several ports on a comb, is too rough for the tests of fit.
        shares_comb = isinstance(self.srs, SRS) and port_window(self.srs) is not None
        is_rough = occasions.flags & int(Flag.SMOOTHED | Flag.OTHER_USERS * shares_comb) != 0
        fits = scores.fits | (is_rough & (scores.log_likelihood.max(axis=1) > LEAST_EVIDENCE))
        # Noise that replaces anything differs from symbol to symbol, as the channel that it may hide would not.
        motion = scores.motion * (occasions.flags & _REPLACING == 0)[:, None]
        return scores._replace(fits=fits, is_heard=is_heard | fits, motion=motion)

    def _score_batch(self, backend: Backend, y: Array, first_slot: int) -> Scores:
        """Scoring shows which slots are clean at no cost, so only the others go through the front end."""
        scores, is_clean = self._every_antenna(backend, y, first_slot)
        if not (is_settled := is_clean & scores.fits).all():
            occasions = self._front_end(False)(doubted := y[rows := np.flatnonzero(~is_settled)])
            if len(changed := np.flatnonzero(occasions.flags)):
                again = self._score_cleaned(
                    backend, doubted[changed], Occasions._make(part[changed] for part in occasions)
                )
                for whole, part in zip(scores, again, strict=True):
                    whole[rows[changed]] = part
        return scores

    def _score(self, backend: Backend, y: ArrayLike) -> Scores:
        slots = checked_slots(backend, y, self.srs, self.num_rx)
        if slots.nbytes <= (most := _BATCH_BYTES[backend.kind]):
            return self._score_batch(backend, slots, 0)
        step, parts = max(1, most // slots[0].nbytes), []
        with Bar("Recognising") as bar:
            for start in range(0, len(slots), step):
                parts.append(self._score_batch(backend, slots[start : start + step], start))
                bar(start / len(slots))
        return Scores(*_joined(parts))

    def _follow(
        self, backend: Backend, y: ArrayLike, continuous: bool, measure: Any, cleaned: Occasions | None = None
    ) -> tuple[Scores, Iterator[Array]]:
        """The scores of all slots after the front end, and the fields of what `measure` makes of their occasions.

        `cleaned` is what a front end for the usual timing has already made of them.
        """
        slots, front_end, parts = checked_slots(backend, y, self.srs, self.num_rx), self._front_end(continuous), []
        cleaned, done = cleaned if self._ranges.timing_ns <= USUAL_TIMING_NS else None, 0
        with Bar("Recognising") as bar:
            for batch in batches_of(slots, self.srs):
                rows = slice(done, done := done + len(batch))
                occasions = Occasions._make(part[rows] for part in cleaned) if cleaned else front_end(batch)
                parts.append((self._score_cleaned(backend, batch, occasions), measure(occasions)))
                bar(done / max(len(slots), 1))
        scores, measured = zip(*parts, strict=True)
        return Scores(*_joined(scores)), _joined(measured)

    def score(self, y: ArrayLike) -> Scores:
        """Each slot's evidence for each type.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Among others, `log_likelihood` [slot, type] in nats over pure noise, and whether any type `fits` [slot].

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return Scores(*map(backend.give, self._score(backend, y)))

    def predict_proba(self, y: ArrayLike) -> Array:
        """Each type's probability, given that the slot is of one of them and all are equally likely.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Probabilities [slot, type].

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return backend.give(softmax(self._score(backend, y).log_likelihood))

    def predict(self, y: ArrayLike) -> NDArray[np.str_]:
        """Name each slot's type.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].

        Returns:
            Names [slot]; "unknown" for pure noise, interference and channels that fit no type.

        Raises:
            ValueError: The shape does not fit the layout, or a slot is not finite.
        """
        with backend_for(y) as backend:
            return self._names_of(self._score(backend, y))

    def _names_of(self, scores: Scores) -> NDArray[np.str_]:
        best = np.where(scores.fits, scores.log_likelihood.argmax(axis=1), -1)
        return self._labels[best if isinstance(best, np.ndarray) else on_host(best)]

    def verdicts(self, scores: Scores) -> tracking.Track:
        """What `predict` and `predict_proba` give, from the `scores` of one call of `score`."""
        return tracking.Track(self._names_of(scores), softmax(scores.log_likelihood))

    def accumulate(self, y: ArrayLike, continuous: bool = True) -> tracking.Track:
        """The verdict after each slot, from all slots so far.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].
            continuous: Whether the slots follow one another on one link, `srs.period_slots` apart, so that they are
                correlated and show the Doppler. Otherwise they are independent draws of one type, and only their
                symbols show it.

        Returns:
            `names` [slot] and `probabilities` [slot, type].
        """
        return self._accumulate(y, continuous)

    def _accumulate(self, y: ArrayLike, continuous: bool, cleaned: Occasions | None = None) -> tracking.Track:
        with backend_for(y) as backend:
            if continuous:
                scores, fields = self._follow(backend, y, True, Correlator(self.srs), cleaned)
                seen = Correlations(*map(backend.to_host, fields))
            else:
                scores, seen = self._score(backend, y), None
            track = tracking.Tracker(self)(Scores(*map(backend.to_host, scores)), seen)
            return track._replace(probabilities=backend.give(backend.array(track.probabilities)))

    def estimate(self, y: ArrayLike, continuous: bool = False) -> Estimates:
        """What `phy.estimate` gives, and the timing too.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].
            continuous: Whether the slots follow one another on one link. Each entry then pools all slots so far.

        Returns:
            The fields of `phy.estimate`.
        """
        with backend_for(y) as backend:
            scores, fields = self._follow(backend, y, continuous, Estimator(self.srs, continuous))
            found = Estimates(*fields)._replace(timing_ns=mean_timing_ns(scores, Running() if continuous else None))
            return Estimates(*map(backend.give, found))
