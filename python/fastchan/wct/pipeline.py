"""Recognising and measuring a capture batch by batch, with each slot scored once."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastchan._threads import both
from fastchan.phy.estimation.estimates import Estimates, Estimator
from fastchan.phy.estimation.running import Running
from fastchan.wct.likelihood import Likelihood, mean_timing_ns
from fastchan.wct.tracking import Track, Tracker


def recognize(
    batches: Iterable[Any], likelihood: Likelihood, network: Any, continuous: bool
) -> Iterator[tuple[Track, Estimates]]:
    """The verdicts of `network`, or else of `likelihood`, which also gives the timing. The slots are on the host."""
    estimator, tracker, timing = Estimator(likelihood.srs, continuous), Tracker(likelihood), Running()
    first = 0
    for batch in batches:
        slots = np.ascontiguousarray(batch, np.complex64)
        try:
            scores, found = both(partial(likelihood.score, slots), partial(estimator, slots))
        except ValueError:
            if (bad := ~np.isfinite(slots).reshape(len(slots), -1).all(axis=1)).any():
                raise ValueError(f"slot {first + bad.argmax()} holds NaN or infinite samples: drop it") from None
            raise
        if network is None:
            track = (
                tracker(scores.aligned, scores.fits, scores.loose, estimator.seen)
                if continuous
                else likelihood.verdicts(scores)
            )
        elif continuous:
            track = tracker.of_probabilities(network.predict_proba(slots), estimator.seen)
        else:
            track = Track(np.array(network.names)[(shares := network.predict_proba(slots)).argmax(axis=1)], shares)
        yield track, found._replace(timing_ns=mean_timing_ns(scores, timing if continuous else None))
        first += len(slots)
