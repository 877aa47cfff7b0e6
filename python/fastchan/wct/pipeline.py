"""Recognising and measuring a capture batch by batch, with each slot cleaned and scored once."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastchan._backend import backend_for
from fastchan._threads import both
from fastchan.phy.estimation.estimates import Estimates, Estimator
from fastchan.phy.estimation.running import Running
from fastchan.wct.catalog import UNKNOWN
from fastchan.wct.likelihood import Likelihood, mean_timing_ns
from fastchan.wct.tracking import Track, Tracker


def recognize(
    batches: Iterable[Any], likelihood: Likelihood, network: Any, continuous: bool
) -> Iterator[tuple[Track, Estimates, str]]:
    """The verdicts of `network`, or else of `likelihood`, which also gives the timing; and that of all slots so far.

    The slots are on the host.
    """
    estimator, tracker, timing = Estimator(likelihood.srs, continuous), Tracker(likelihood), Running()
    front_end = likelihood._front_end(continuous)
    for batch in batches:
        occasions = front_end(slots := np.ascontiguousarray(batch, np.complex64))
        with backend_for() as backend:
            scores, found = both(
                partial(likelihood._score_cleaned, backend, slots, occasions), partial(estimator, occasions)
            )
        if network is None:
            each, so_far = likelihood.verdicts(scores), tracker(scores, estimator.seen)
        else:
            cleaned = np.concatenate([occasions.y, slots[:, :, :, occasions.y.shape[3] :]], axis=3)
            # A network was trained on all its antennas, and knows nothing of a slot that lacks one.
            shares, usable = network.predict_proba(cleaned), scores.is_heard & ~found.left_out.any(axis=1)
            each = Track(np.where(usable, np.array(network.names)[shares.argmax(axis=1)], UNKNOWN), shares)
            logs = np.log(shares + 1e-300)
            so_far = tracker(scores._replace(aligned=logs, loose=logs, fits=usable), estimator.seen)
        found = found._replace(timing_ns=mean_timing_ns(scores, timing if continuous else None))
        yield so_far if continuous else each, found, str(so_far.names[-1])
