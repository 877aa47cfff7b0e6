"""Fisher scoring, which fits a covariance with a fraction of the evaluations of L-BFGS."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastchan._arrays import Vector

State = TypeVar("State")

_MOST_ROUNDS = 12


def fisher_scoring(
    evaluate: Callable[[Vector], tuple[float, State]],
    slopes: Callable[[Vector, State], tuple[Vector, Vector]],
    start: Vector,
    bounds: Vector,
    prior: float,
    settled: float,
) -> Vector:
    """The likeliest parameters within `bounds` [parameter, 2], under a prior of precision `prior` around `start`.

    `evaluate` gives minus twice the log-likelihood, with whatever `slopes` needs to give its gradient and expected
    curvature. The search ends with a round that gains less than `settled`.
    """

    def tried(logs: Vector) -> tuple[float, Vector, State]:
        misfit, state = evaluate(logs)
        return misfit + prior * float(np.sum((logs - start) ** 2)), logs, state

    cost, logs, state = tried(start)
    for _ in range(_MOST_ROUNDS):
        gradient, information = slopes(logs, state)
        gradient, information = gradient + 2 * prior * (logs - start), information + 2 * prior * np.eye(len(logs))
        free = np.where(gradient > 0, logs > bounds[:, 0], logs < bounds[:, 1])
        step, before = np.zeros(len(logs)), cost
        step[free] = -np.linalg.solve(information[free][:, free], gradient[free])
        for share in np.array([1, 0.4, 0.1]) / max(1, abs(step).max()):
            if (found := tried(np.clip(logs + share * step, *bounds.T)))[0] < before:
                cost, logs, state = found
                break
        if before - cost < settled:
            break
    return logs
