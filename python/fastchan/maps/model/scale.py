"""The scale on which a quantity is mapped, and the way back to its own unit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan.maps.logs.quantities import Quantity, quantity_called

_LEVEL_SPREAD_DB = 10.0


@dataclass(frozen=True)
class Scale:
    """Levels are mapped as they are, which the empty `name` stands for.

    Any other quantity is made about Gaussian, turned so that more is better, and stretched by `factor` to the spread
    of levels, so that the models' constants in dB suit it. The root of a rate is Gaussian, and its rate 0 below 0.
    """

    name: str = ""
    factor: float = 1.0
    offset: float = 0.0  # keeps float32's digits for the variation

    @classmethod
    def suiting(cls, name: str, values: NDArray[np.float64]) -> "Scale":
        if not name or quantity_called(name).level:
            return cls()
        mapped = cls(name).forward(values[np.isfinite(values)])
        sign = -1 if quantity_called(name).better == "lower" else 1
        return cls(name, sign * _LEVEL_SPREAD_DB / (float(mapped.std()) or 1.0), float(mapped.mean()))

    @cached_property
    def quantity(self) -> Quantity:
        return quantity_called(self.name)

    def forward(self, values: Any) -> Any:
        """No service stays -inf, here and on the way back."""
        if not self.name:
            return values
        bounded = np.clip(values, *self.quantity.range)
        bend: Any = {"linear": np.positive, "root": np.sqrt, "log": np.log, "probit": _probit}[self.quantity.scale]
        return np.where(values == -np.inf, -np.inf, self.factor * (bend(bounded) - self.offset))

    def inverse(self, mapped: Any) -> Any:
        if not self.name:
            return mapped
        values = mapped / self.factor + self.offset
        if self.quantity.scale == "probit":
            values = _moments_of_percentage(values, 0.0)[0]
        elif self.quantity.scale != "linear":
            values = np.maximum(values, 0) ** 2 if self.quantity.scale == "root" else np.exp(values)
        return np.where(mapped == -np.inf, -np.inf, np.clip(values, *self.quantity.range))

    def moments(self, mean: Any, std: Any) -> tuple[Any, Any]:
        """The mean and standard deviation in the quantity's own unit."""
        if not self.name:
            return mean, std
        middle, spread = mean.astype(float) / self.factor + self.offset, std.astype(float) / abs(self.factor)
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.quantity.scale == "log":
                middle = np.exp(middle + spread**2 / 2)
                spread = middle * np.sqrt(np.expm1(spread**2))
            elif self.quantity.scale == "root":
                middle, spread = _moments_of_square(middle, spread)
            elif self.quantity.scale == "probit":
                middle, spread = _moments_of_percentage(middle, spread)
        middle = np.where(mean == -np.inf, -np.inf, np.clip(middle, *self.quantity.range))
        return middle.astype(mean.dtype), spread.astype(mean.dtype)


def _probit(percent: Any) -> Any:
    from scipy import special

    return special.ndtri(np.clip(percent / 100, 1e-6, 1 - 1e-6))


def _moments_of_percentage(mean: Any, std: Any) -> tuple[Any, Any]:
    """Of 100 Φ(z) for a Gaussian z."""
    from scipy import special

    share = special.ndtr(score := mean / np.hypot(1, std))
    variance = share * (1 - share) - 2 * special.owens_t(score, 1 / np.sqrt(1 + 2 * std**2))
    return 100 * share, 100 * np.sqrt(np.maximum(variance, 0))


def _moments_of_square(mean: Any, std: Any) -> tuple[Any, Any]:
    """Of max(z, 0)² for a Gaussian z."""
    from scipy import special

    t = mean / np.maximum(std, 1e-12)
    above, density = special.ndtr(t), std * np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
    second = (mean**2 + std**2) * above + mean * density
    fourth = (mean**4 + 6 * mean**2 * std**2 + 3 * std**4) * above + (mean**3 + 5 * mean * std**2) * density
    return second, np.sqrt(np.maximum(fourth - second**2, 0))
