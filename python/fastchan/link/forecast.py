"""The effective SNR to expect and its spread, calibrated on-line against the SRS that follow.

Everything is an amplitude, the root of a linear SNR, in which the errors under fading are close to Gaussian.
"""

from typing import NamedTuple

import numpy as np

from fastchan._arrays import Vector
from fastchan.link.information import ORDERS

_RATES = np.array([1, 1 / 2, 1 / 4, 1 / 12, 1 / 48, 1 / 256])[:, None]  # of the running means of the reports
_MEMORY, _SPREAD_MEMORY, _REFIT = 512, 128, 32  # SRS
_FIRST_WEIGHTS = np.array([0, 0, 0, 0, 1.0, 0, 0])  # of the prediction and the means
_FIRST_VARIANCE = 0.1  # over the squared mean, as all variances here
# The past is dropped when the running mean of the squared errors, each capped, passes a multiple of the variance.
_SURPRISE_RATE, _MOST_SURPRISE, _SURPRISE_LIMIT = 1 / 8, 25.0, 9.0
# It is also dropped when their signed running mean, squared, passes a multiple of its usual size.
_BIAS_RATE, _BIAS_LIMIT = 1 / 8, 18.0
_WATCHED = 2  # the order whose errors are followed for all: 64-QAM's


class Outlook(NamedTuple):
    mean: Vector  # [order]
    variance: Vector


class Forecast:
    """A regression of each SRS's report on what was known `lag` SRS before: its prediction and the reports' means.

    Where the prediction is of no use it gets no weight, and what is left is an outer loop on averaged reports.
    """

    def __init__(self, lag: int) -> None:
        self._lag = lag
        self.restart()

    def restart(self) -> None:
        inputs, orders = len(_FIRST_WEIGHTS), len(ORDERS)
        self._count, self._heard, self._checked, self._surprise = 0, 0, 0, 0.0
        self._bias = self._bias_variance = 0.0
        self._now = np.zeros((inputs + 1, orders))  # the prediction, the means, and what was made of them
        self._waiting, self._pairs = np.zeros((self._lag, inputs + 1, orders)), np.zeros((_REFIT, inputs + 1, orders))
        self._weights, self._moments = (
            np.tile(_FIRST_WEIGHTS, (orders, 1)).T,
            np.zeros((orders, inputs + 1, inputs + 1)),
        )
        self._variance = np.full(orders, _FIRST_VARIANCE)
        self._swing = self._step = _FIRST_VARIANCE  # of the reports: about their mean, and from one to the next

    @property
    def is_lost(self) -> bool:
        """Whether the errors have outgrown their spread, so that the past no longer describes the channel."""
        is_biased = self._checked > 2 * _REFIT and self._bias**2 > _BIAS_LIMIT * self._bias_variance + 1e-3
        return is_biased or self._surprise > _SURPRISE_LIMIT

    def update(self, rows: Vector, heard: bool) -> None:
        """`rows` [row, order] are as the predictor's. If the SRS was not `heard`, there is no report to learn from."""
        now, place = self._now, self._count % self._lag
        means = now[1:-1]
        if heard:
            if self._count >= self._lag:
                self._check(self._waiting[place], rows[-1])
            self._heard += 1
            rates = _RATES if self._heard * _RATES.item(-1) > 1 else np.maximum(_RATES, 1 / self._heard)
            means += (rows[-1] - means) * rates
        now[0] = rows[-2]
        now[-1] = np.vecdot(self._weights.T, now[:-1].T)
        self._waiting[place], self._count = now, self._count + 1
        self._expected = now[-1] + self._weights[0] * (rows[:-2] - now[0])
        power = means[-1] ** 2
        self._spread, self.long_term = self._variance * power, Outlook(means[-1], self._swing * power)

    def _check(self, then: Vector, report: Vector) -> None:
        pair, scale = self._pairs[self._checked % _REFIT], self._now[-2]
        np.divide(then, scale, out=pair)
        seen = report / scale
        errors, pair[-1] = seen - pair[-1], seen
        squares = errors**2
        self._checked += 1
        surprise = squares.item(_WATCHED) / (self._variance.item(_WATCHED) + 1e-6)
        self._surprise += _SURPRISE_RATE * (min(surprise, _MOST_SURPRISE) - self._surprise)
        self._variance += (squares - self._variance) / min(self._checked + 0.05, _SPREAD_MEMORY)
        latest, last = seen.item(_WATCHED), self._now.item(1, _WATCHED) / scale.item(_WATCHED)
        memory = min(self._checked + 1, _MEMORY)
        self._bias += _BIAS_RATE * (errors.item(_WATCHED) - self._bias)
        self._bias_variance += (self._bias**2 - self._bias_variance) / memory
        self._swing += ((latest - 1) ** 2 - self._swing) / memory
        self._step += ((latest - last) ** 2 - self._step) / memory
        if self._checked % _REFIT == 0:
            self._refit()

    def _refit(self) -> None:
        self._moments = (1 - _REFIT / _MEMORY) * self._moments + self._pairs.T @ self._pairs.transpose(2, 0, 1)
        ridge = self._variance[:, None] + 1e-7
        among = self._moments[:, :-1, :-1] + ridge[..., None] * np.eye(len(_FIRST_WEIGHTS))
        towards = self._moments[:, :-1, -1] + ridge * _FIRST_WEIGHTS
        self._weights = np.linalg.solve(among, towards[..., None])[..., 0].T

    def outlook(self, age: int, error_ratio: float, missed: int) -> Outlook:
        """For that group of slots, when the `missed` SRS after the newest have not come."""
        expected, variance = self._expected[age], self._spread * error_ratio
        if not missed:
            return Outlook(expected, variance)
        kept, (mean, usual) = max(1 - 0.5 * self._step / (self._swing + 1e-12), 0) ** missed, self.long_term
        return Outlook(mean + kept * (expected - mean), variance + (1 - kept**2) * np.maximum(usual - variance, 0))
