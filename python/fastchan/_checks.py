"""Checks of scalar arguments. Each message names the argument, the value and what would do."""

import math
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any, TypeVar

T = TypeVar("T")


def whole_number(name: str, value: Any, low: int, high: int | None = None) -> int:
    try:
        number = operator.index(value)
        if not isinstance(value, bool) and low <= number and (high is None or number <= high):
            return number
    except TypeError:
        pass
    span = f"of at least {low}" if high is None else f"from {low} to {high:,}"
    raise ValueError(f"{name} must be a whole number {span}, not {value!r}")


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, float | int | Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    span = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}" * (low > -math.inf)
    raise ValueError(f"{name} must be a finite number{span}, not {value!r}")


def positive(name: str, value: Any) -> float:
    if isinstance(value, float | int | Real) and 0 < float(value) < math.inf:
        return float(value)
    raise ValueError(f"{name} must be a finite number above 0, not {value!r}")


def one_of(name: str, value: T, choices: Collection[T]) -> T:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def device_parts(device: str) -> tuple[str, int | None]:
    """The kind of device, and its number if one is given."""
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or index.isdigit()):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return kind, int(index) if index else None
