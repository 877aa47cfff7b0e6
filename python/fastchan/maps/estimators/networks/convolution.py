"""Training a convolutional network on hidden samples of one map, and applying it in tiles."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastchan._progress import Bar
from fastchan._torch import set_learning_rate, torch

MIN_SAMPLES = 200
_PATCH = 48
_PATCHES = 4
_TILE = 384
_CHECKS = 20
_PATIENCE = 8  # checks


class Example(NamedTuple):
    """A network's input channels [channel, y, x], and the correction [y, x] it should give; NaN where unlabelled."""

    input_channels: NDArray[np.float32]
    labels: NDArray[np.float32]


def turned(grid: torch.Tensor, way: int, back: bool = False) -> torch.Tensor:
    """One of the eight symmetries of the square, or its inverse."""
    flips = [axis for axis, bit in ((-1, 1), (-2, 2)) if way & bit]
    if not way & 4:
        return grid.flip(flips)
    return grid.transpose(-1, -2).flip(flips) if back else grid.flip(flips).transpose(-1, -2)


class Corrector:
    """A network that gives a correction for each cell from the input channels within `reach` cells of it.

    The network may trim that margin from its output, or keep it.
    """

    def __init__(self, network: torch.nn.Module, reach: int, device: torch.device, multiple: int = 1) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.reach, self.device, self.multiple = reach, device, multiple

    def _window(self, input_channels: NDArray[Any], row: int, column: int, height: int, width: int) -> torch.Tensor:
        """The input channels of a rectangle and its margin, with zeros beyond the map."""
        top, left = row - self.reach, column - self.reach
        window = torch.zeros(
            len(input_channels), *(size + -size % self.multiple + 2 * self.reach for size in (height, width))
        )
        inside = input_channels[:, max(top, 0) : top + window.shape[1], max(left, 0) : left + window.shape[2]]
        window[:, max(-top, 0) :, max(-left, 0) :][:, : inside.shape[1], : inside.shape[2]] = torch.from_numpy(inside)
        return window

    def _run(self, windows: torch.Tensor) -> torch.Tensor:
        out = self.network(windows.to(self.device).contiguous(memory_format=torch.channels_last))[:, 0]
        extra = (out.shape[-1] - windows.shape[-1]) // 2 + self.reach
        return out[:, extra : out.shape[-2] - extra, extra : out.shape[-1] - extra]

    @torch.no_grad()
    def apply(
        self, input_channels: NDArray[Any], ways: int = 8, wanted: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float32]:
        """The correction [y, x], averaged over symmetries. Tiles overlap by the reach, so they leave no seams."""
        out = np.zeros(input_channels.shape[1:], np.float32)
        for row, column in itertools.product(
            range(0, input_channels.shape[1], _TILE), range(0, input_channels.shape[2], _TILE)
        ):
            place = np.s_[row : row + _TILE, column : column + _TILE]
            if wanted is None or wanted[place].any():
                height, width = out[place].shape
                window = self._window(input_channels, row, column, height, width)[None]
                views = [turned(self._run(turned(window, way)), way, back=True) for way in range(ways)]
                out[place] = torch.cat(views).mean(dim=0)[:height, :width].cpu().numpy()
        return out

    def error(self, example: Example) -> float:
        labelled = ~np.isnan(example.labels)
        return float(np.mean((self.apply(example.input_channels, 1, labelled) - example.labels)[labelled] ** 2))

    def _loss(self, example: Example, cells: NDArray[Any], rng: np.random.Generator) -> torch.Tensor:
        """The squared error on patches around randomly chosen labels."""
        windows, labels = [], torch.full((_PATCHES, _PATCH, _PATCH), torch.nan)
        for patch, way in enumerate(rng.integers(8, size=_PATCHES).tolist()):
            corner = cells[rng.integers(len(cells))] - rng.integers(_PATCH, size=2)
            row, column = np.minimum(corner, np.subtract(example.labels.shape, _PATCH)).clip(0).tolist()
            windows.append(turned(self._window(example.input_channels, row, column, _PATCH, _PATCH), way))
            given = example.labels[row : row + _PATCH, column : column + _PATCH]
            labels[patch, : given.shape[0], : given.shape[1]] = torch.from_numpy(given)
            labels[patch] = turned(labels[patch], way).clone()
        labels = labels.to(self.device)
        errors = (self._run(torch.stack(windows)) - labels.nan_to_num()) * ~labels.isnan()
        return errors.square().sum() / (~labels.isnan()).sum()

    def train(
        self,
        draw: Callable[[], Example],
        validation: Example,
        steps: int,
        rate: float,
        steps_per_draw: int,
        rng: np.random.Generator,
        stop_early: bool = True,
    ) -> list[float]:
        """Keep the weights that do best on `validation`; returns its mean squared error at each check."""
        optimizer = torch.optim.AdamW(self.network.parameters(), rate, weight_decay=0.05, fused=True)
        history, best = [self.error(validation)], copy.deepcopy(self.network.state_dict())
        with Bar("Training") as bar:
            for step in range(steps):
                if step % steps_per_draw == 0:
                    example = draw()
                    cells = np.argwhere(~np.isnan(example.labels))
                set_learning_rate(optimizer, rate, done := (step + 1) / steps)
                optimizer.zero_grad()
                self._loss(example, cells, rng).backward()
                optimizer.step()
                bar(done)
                if (steps - 1 - step) % math.ceil(steps / _CHECKS) == 0:
                    history.append(self.error(validation))
                    if history[-1] < min(history[:-1]):
                        best = copy.deepcopy(self.network.state_dict())
                    elif stop_early and len(history) - 1 - np.argmin(history) >= _PATIENCE:
                        break
        self.network.load_state_dict(best)
        return history


def hide(
    known: NDArray[np.bool_], share: float, rng: np.random.Generator, most: int | None = None
) -> NDArray[np.bool_]:
    """A random `share` of the known cells."""
    cells, hidden = np.flatnonzero(known), np.zeros(known.shape, bool)
    hidden.flat[rng.choice(cells, min(math.ceil(share * len(cells)), most or len(cells)), replace=False)] = True
    return hidden
