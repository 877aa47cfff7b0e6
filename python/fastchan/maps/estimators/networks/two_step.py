"""The two-step method: KNN fill, then a convolutional network that corrects it."""

from __future__ import annotations

import re
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from fastchan._backend import backend_for
from fastchan._checks import whole_number
from fastchan._files import PathLike
from fastchan._torch import load_tensors, reproducibly, restore, save_tensors, torch, torch_device
from fastchan.maps.estimators.gridded import GriddedRegressor
from fastchan.maps.estimators.networks.convolution import MIN_SAMPLES, Corrector, Example, hide
from fastchan.maps.kriging.knn import knn_fill

_KIND = "a maps.TwoStep network"
_HIDDEN_SHARE = 0.18  # of the samples are labels; hiding more would train on a sparser map than the one to fill
_SOFTENING_DB = 14.5  # exp(dB / 14.5) is power^0.3, in which the spectral model finds fringes clearest too
_HIGHEST_DETAIL_DB = 30.0  # so that one wild sample cannot overflow that
_LEVEL_CELLS, _LEVEL_WIDTHS = 4, 2.5  # the Gaussian that gives the local level: its width, and where it is cut off
_MEASURED_GAIN, _FILLED_GAIN, _MASK_GAIN = 1.4, 0.5, 0.5  # stored networks were trained on these scales
_VALIDATION_SHARE, _MOST_VALIDATION = 0.05, 4000  # 4,000 give an RMSE to about 1%
_LEARNING_RATE, _FULL_RATE_FILTERS = 4e-3, 64  # wider layers get less, or they lose units
_LEAST_STEPS_A_DRAW = 4
_MOST_LAYERS, _MOST_FILTER_SIZE, _MOST_FILTERS = 32, 31, 1024
_DRAW_CELLS = 12_000  # of the map, for each training step between redraws


def parse_layers(layers: str) -> list[tuple[int, int]]:
    """Each layer's (filter size, number of filters), from notation such as "9-1-5 (64-32-1)"."""
    match = re.fullmatch(r"(\d+(?:-\d+)*)\((\d+(?:-\d+)*)\)", re.sub(r"\s", "", str(layers)))
    sizes, counts = ([int(n) for n in part.split("-")] for part in match.groups()) if match else ([], [])
    if not sizes or len(sizes) != len(counts) or counts[-1] != 1 or any(size % 2 == 0 for size in sizes):
        raise ValueError(
            f"layers must give odd filter sizes and as many filter counts, ending in 1, "
            f'like "9-1-5 (64-32-1)", not {layers!r}'
        )
    if (
        len(sizes) > _MOST_LAYERS
        or max(sizes) > _MOST_FILTER_SIZE
        or not 1 <= min(counts) <= max(counts) <= _MOST_FILTERS
    ):
        raise ValueError(
            f"layers is limited to {_MOST_LAYERS} layers of 1 to {_MOST_FILTERS} filters of size {_MOST_FILTER_SIZE}, "
            f"not {layers!r}"
        )
    return list(zip(sizes, counts, strict=True))


def _network(layers: list[tuple[int, int]]) -> torch.nn.Module:
    stack: list[torch.nn.Module] = []
    for (size, count), inputs in zip(layers, [3] + [count for _, count in layers], strict=False):
        stack += [last := torch.nn.Conv2d(inputs, count, size), torch.nn.ReLU()]
    # The output is linear, and starts near no correction.
    last.weight.data *= 0.1
    torch.nn.init.zeros_(last.bias)  # type: ignore[arg-type]
    return torch.nn.Sequential(*stack[:-1])


def _coarse(measured: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The KNN map, and its detail: without the local level, what is learned in one place holds in others."""
    coarse = knn_fill(measured)
    return coarse, coarse - ndimage.gaussian_filter(coarse, _LEVEL_CELLS, truncate=_LEVEL_WIDTHS)


def _input_channels(detail: NDArray[Any], mask: NDArray[np.bool_], scale: float) -> NDArray[np.float32]:
    """The coarse map's measured cells, its filled cells and the mask. The first layer is linear, and could not
    make that split itself. Values go from dB towards amplitude, so that deep nulls do not dominate."""
    softened = np.expm1(detail.clip(max=_HIGHEST_DETAIL_DB) / _SOFTENING_DB) * (_SOFTENING_DB / scale)
    channels = _MEASURED_GAIN * softened * mask, _FILLED_GAIN * softened * ~mask, _MASK_GAIN * (mask - 0.5)
    return np.stack(channels).astype(np.float32)


class TwoStep(GriddedRegressor):
    """The paper's method: a KNN fill, refined by a CNN that is trained on hidden samples.

    A scikit-learn regressor. It needs torch.

    Args:
        resolution: The side of a cell, in metres; chosen from the samples if None.
        layers: The filters' sizes, then their numbers.
        seed: Of the weights and the hidden samples.
        steps: Of the training. The weights that do best on validation samples are kept.
        weights: A file from `save` to start from; with `steps=0` it is used as it is.
        device: Where the network runs: "cpu" (the default), "cuda" or "cuda:N".

    Attributes:
        map_db_: After `fit`, the filled map [y, x]. Outside it, `MMSE` answers.
        grid_: Its cells.
        history_db_: The validation RMSE in dB at each check, starting from before training.
    """

    def __init__(
        self,
        resolution: float | None = None,
        layers: str = "9-1-5 (64-32-1)",
        seed: int = 0,
        steps: int = 5000,
        weights: PathLike | None = None,
        device: str | None = None,
    ) -> None:
        self.resolution, self.layers, self.seed = resolution, layers, seed
        self.steps, self.weights, self.device = steps, weights, device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from samples.

        Args:
            X: Positions [n, 2] in metres, x east and y north.
            y: Levels [n], in dB or dBm.

        Returns:
            This estimator.

        Raises:
            ValueError: The shapes differ, a number is not finite, or an option is out of range. It also needs samples
                in 200 cells.
        """
        with backend_for() as backend:  # only the network runs on `device`
            return self._fit_checked(backend, *self._host_records(X, y))

    def _fill(self, measured: NDArray[np.float64]) -> NDArray[np.float64]:
        layers, steps, known = parse_layers(self.layers), whole_number("steps", self.steps, 0), ~np.isnan(measured)
        if known.sum() < MIN_SAMPLES:
            raise ValueError(
                f"samples in {known.sum()} cells are too few to train on; TwoStep needs {MIN_SAMPLES}: "
                "use maps.MMSE() or maps.Auto()"
            )
        coarse, detail = _coarse(measured)
        scale = max(float(detail[known].std()), 1e-6)

        def example(given: NDArray[np.bool_], hidden: NDArray[np.bool_]) -> Example:
            coarse, detail = _coarse(np.where(given & ~hidden, measured, np.nan))
            labels = np.where(hidden, (measured - coarse) / scale, np.nan).astype(np.float32)
            return Example(_input_channels(detail, given & ~hidden, scale), labels)

        with reproducibly(self.seed):
            rng, network = np.random.default_rng(self.seed), _network(layers)
            if self.weights is not None:
                tensors, config = load_tensors(self.weights, _KIND)
                if parse_layers(config["layers"]) != layers:
                    raise ValueError(f"{self.weights} holds layers={config['layers']!r}, not {self.layers!r}")
                restore(network, tensors, self.weights)
            self._corrector = Corrector(network, sum(size // 2 for size, _ in layers), torch_device(self.device))
            validation = hide(known, _VALIDATION_SHARE, rng, most=_MOST_VALIDATION)
            training = known & ~validation
            history = self._corrector.train(
                lambda: example(training, hide(training, _HIDDEN_SHARE, rng)),
                example(known, validation),
                steps,
                rate=_LEARNING_RATE * min(1, _FULL_RATE_FILTERS / max(count for _, count in layers)),
                steps_per_draw=max(_LEAST_STEPS_A_DRAW, measured.size // _DRAW_CELLS),
                rng=rng,
                stop_early=False,  # from random weights, the error stalls until the rate falls: 4.54 dB against 4.26
            )
        self.history_db_ = scale * np.sqrt(history)
        correction = self._corrector.apply(example(known, np.zeros_like(known)).input_channels)
        return np.where(known, measured, coarse + scale * correction)

    def save(self, path: PathLike) -> None:
        """Write the network's weights to `path`, as safetensors."""
        self._fitted_device()
        save_tensors(path, _KIND, self._corrector.network.state_dict(), {"layers": self.layers})
