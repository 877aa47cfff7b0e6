"""Drawing from a posterior by sequential Monte Carlo, which follows ridges and keeps separate modes."""

from collections.abc import Callable

import numpy as np

from fastchan._arrays import Vector

PARTICLES, _MOVES, _LAST_MOVES = 256, 3, 12
_KEPT_SHARE = 0.4  # of the particles' effective number, at each step of tempering
_STEPS = np.geomspace(1e-4, 1, 25)


def draw_posterior(log_likelihood: Callable[[Vector], Vector], size: int) -> Vector:
    """Draws [n, size] of parameters whose prior is standard normal. They are the same at each call."""
    rng, power, stride = np.random.default_rng(0), 0.0, 0.7
    points = rng.standard_normal((4 * PARTICLES, size))
    scores, draws = log_likelihood(points), []
    while power < 1:
        steps = _STEPS * (1 - power)
        weights = np.exp(steps[:, None] * (scores - scores.max()))
        effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        chosen = max(int(np.count_nonzero(effective >= _KEPT_SHARE * PARTICLES)) - 1, 0)
        power, shares = 1 if _STEPS[chosen] == 1 else power + steps[chosen], weights[chosen] / weights[chosen].sum()
        kept = np.searchsorted(shares.cumsum(), (np.arange(PARTICLES) + 0.5) / PARTICLES)
        points, scores = points[kept], scores[kept]
        for move in range(_MOVES if power < 1 else _LAST_MOVES):
            # Crank-Nicolson steps about the particles' own Gaussian stay long with many parameters.
            if move % _MOVES == 0:
                mean = points.mean(axis=0)
                root = np.linalg.cholesky((points - mean).T @ (points - mean) / PARTICLES + 1e-9 * np.eye(size))
                white = (points - mean) @ np.linalg.inv(root).T
            angles = np.minimum(stride * rng.exponential(size=(PARTICLES, 1)), np.pi / 2)
            moved = np.cos(angles) * white + np.sin(angles) * rng.standard_normal(white.shape)
            offered = mean + moved @ root.T
            offered_scores = log_likelihood(offered)
            gains = power * (offered_scores - scores) + (moved**2 - white**2 + points**2 - offered**2).sum(axis=1) / 2
            taken = gains > -rng.exponential(size=PARTICLES)
            points[taken], white[taken], scores[taken] = offered[taken], moved[taken], offered_scores[taken]
            stride *= np.exp(taken.mean() - 0.35)
            if power == 1 and move >= _MOVES:
                draws.append(points.copy())
    return np.concatenate(draws)
