"""The network behind `Auto(refine=True)`: a small U-Net that corrects a finished map.

One map has too few samples to teach what shadow edges and missing paths look like, so the network starts
from weights trained on simulated scenes (bench/maps/train_refiner.py) and is then tuned to the map.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fastchan._torch import load_tensors, reproducibly, torch, torch_device
from fastchan.maps.estimators.networks.convolution import Corrector, Example, hide
from fastchan.maps.kriging.knn import knn_fill

WEIGHTS = Path(__file__).with_name("refiner.safetensors")
KIND = "a map refiner"
SCALE_DB = 5.0
REACH = 24
_STEPS = 400
_SPLIT_CELLS = 1_200_000  # cells to re-estimate for tuning, over all splits

nn = torch.nn


def _stage(inputs: int, width: int, stride: int = 1) -> nn.Module:
    # An even kernel for the stride keeps the network symmetric under flips.
    first = nn.Conv2d(inputs, width, 3 if stride == 1 else 4, stride, padding=1)
    return nn.Sequential(first, nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU())


class UNet(nn.Module):
    """Takes sides that are multiples of 4."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_stage(4, 32), _stage(32, 48, 2), _stage(48, 64, 2)])
        self.lift = nn.ModuleList([nn.Conv2d(48, 4 * 32, 1), nn.Conv2d(64, 4 * 48, 1)])
        self.up = nn.ModuleList([_stage(32, 32), _stage(48, 48)])
        self.out = nn.Conv2d(32, 1, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        levels = []
        for stage in self.down:
            levels.append(features := stage(features))
        for level in 1, 0:
            features = levels[level] + self.up[level](
                levels[level] + nn.functional.pixel_shuffle(self.lift[level](features), 2)
            )
        return self.out(features)


def tiers_of(measured: NDArray[Any], estimate: NDArray[Any]) -> NDArray[np.float32]:
    """The estimate, the nearest sample and the samples, each relative to the local level, and the mask."""
    known, level = ~np.isnan(measured), ndimage.gaussian_filter(estimate, 5, mode="nearest")
    nearest = knn_fill(measured, 1) - level
    return np.stack([estimate - level, nearest, nearest * known, SCALE_DB * known]).astype(np.float32) / np.float32(
        SCALE_DB
    )


class Refined(NamedTuple):
    correction_db: NDArray[Any]  # [y, x], already scaled by `share`
    share: float  # how much of the network's correction the validation samples bear out
    error_ratio: float  # their RMSE, and their 90% interval, after over before
    interval_ratio: float


def refine(
    measured: NDArray[Any], estimate: Callable[[NDArray[np.bool_]], NDArray[Any]], seed: int, device: str | None
) -> Refined:
    """Learn to correct `estimate`, which makes a map from the samples in the cells it is given."""
    known, rng = ~np.isnan(measured), np.random.default_rng(seed)

    def example(given: NDArray[np.bool_], hidden: NDArray[np.bool_]) -> Example:
        shown = given & ~hidden
        guess = np.where(shown, measured, estimate(shown))
        labels = np.where(hidden, (measured - guess) / SCALE_DB, np.nan).astype(np.float32)
        return Example(tiers_of(np.where(shown, measured, np.nan), guess), labels)

    held = hide(known, 0.1, rng, most=4000)
    validation, training = example(known, held), known & ~held
    splits = [example(training, hide(training, 0.12, rng)) for _ in range(np.clip(_SPLIT_CELLS // known.size, 1, 24))]
    with reproducibly(seed):
        network = UNet()
        network.load_state_dict(load_tensors(WEIGHTS, KIND)[0])
        corrector = Corrector(network, REACH, torch_device(device), multiple=4)
        corrector.train(lambda: splits[rng.integers(len(splits))], validation, _STEPS, 2e-4, 1, rng)

    wanted, given = validation.labels[held], corrector.apply(validation.input_channels, wanted=held)[held]
    # A few hundred heavy-tailed errors give a rough slope, so it is drawn towards 1 by its own uncertainty.
    power = float(given @ given) + 1e-12
    slope = float(given @ wanted) / power
    doubt = float(np.sum((given * (wanted - slope * given)) ** 2)) / power**2
    share = float(np.clip((slope * 0.3**2 + doubt) / (0.3**2 + doubt), 0, 1))
    before, after = np.abs(wanted) + 1e-9, np.abs(wanted - share * given) + 1e-9
    correction = share * SCALE_DB * corrector.apply(example(known, np.zeros_like(known)).input_channels) * ~known
    ratios = np.linalg.norm(after) / np.linalg.norm(before), np.quantile(after, 0.9) / np.quantile(before, 0.9)
    return Refined(correction, share, *map(float, ratios))
