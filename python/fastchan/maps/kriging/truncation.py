"""What a receiver logs of a level whose weaker packets it drops."""

from typing import Any

import numpy as np

SOFTNESS_DB = 3.0  # of a receiver's threshold, which moves with the interference


def if_heard(mean: Any, variance: Any, sensitivity_db: Any, softness_db: float = SOFTNESS_DB) -> tuple[Any, Any]:
    """The mean and variance of a normal level, given that it passed a threshold which is itself normal."""
    from scipy.special import erfcx  # a plain look-up never loads SciPy

    spread = np.sqrt(variance + softness_db**2)
    margin = np.minimum((mean - sensitivity_db) / spread, 10)
    hazard = (2 / np.pi) ** 0.5 / erfcx(-margin / 2**0.5)
    return mean + variance / spread * hazard, variance - (variance / spread) ** 2 * hazard * (hazard + margin)
