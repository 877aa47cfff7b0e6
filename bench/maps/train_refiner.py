"""Train the starting weights of `maps.Auto(refine=True)` on simulated scenes. No real or ray-traced map is used.

python bench/maps/train_refiner.py
"""

import argparse

import numpy as np
import torch
from scipy import ndimage

from fastchan import maps
from fastchan._torch import save_tensors, set_learning_rate
from fastchan.maps.estimators.networks import refiner
from fastchan.maps.estimators.networks.convolution import turned
from fastchan.maps.kriging.spectral import spectral_fill

SIDE, PATCH, BATCH = 96, 48, 12
Y, X = np.mgrid[:SIDE, :SIDE].astype(float)


def smooth_noise(rng: np.random.Generator, width: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.normal(size=X.shape), width, mode="wrap")
    return (field - field.mean()) / field.std()


def polygon(rng: np.random.Generator, street_angle: float) -> np.ndarray:
    """A wedge, a strip or a box; most edges follow the street grid."""
    x, y, inside = X - rng.uniform(-10, SIDE + 10), Y - rng.uniform(-10, SIDE + 10), np.ones(X.shape, bool)
    angle = street_angle if rng.random() < 0.5 else rng.uniform(0, 2 * np.pi)
    size = np.exp(rng.uniform(np.log(2), np.log(60), 2))
    for side in rng.permutation(4)[: rng.choice([1, 2, 3, 4, 4])]:
        normal = angle + side * np.pi / 2 + rng.normal(0, 0.3) * (rng.random() < 0.5)
        inside &= x * np.cos(normal) + y * np.sin(normal) < size[side % 2]
    return inside


def scene(rng: np.random.Generator, coherent: bool) -> np.ndarray:
    """Paths from image sources, each visible within its own polygons, in dB. NaN: no path."""
    street_angle, wavenumber = rng.uniform(0, np.pi), 2 * np.pi * np.exp(rng.uniform(np.log(0.08), np.log(2.5)))
    field, power = np.zeros(X.shape, complex), np.zeros(X.shape)
    loss_spread, flaky = rng.uniform(5, 35), rng.random() < 0.75
    for path in range(rng.integers(4, 30)):
        visible = polygon(rng, street_angle) if rng.random() < 0.9 else np.ones(X.shape, bool)
        for _ in range(rng.integers(0, 3)):
            visible &= ~polygon(rng, street_angle)
        if flaky and rng.random() < 0.5:  # paths that come and go from cell to cell
            visible &= rng.random(X.shape) > np.exp(rng.uniform(-4.5, -1)) * (1 + smooth_noise(rng, 12))
        source = rng.normal(SIDE / 2, 150, 2)
        distance = np.sqrt((X - source[0]) ** 2 + (Y - source[1]) ** 2 + rng.uniform(10, 90) ** 2)
        amplitude = visible * 10 ** (-rng.uniform(0, loss_spread) * min(1, path / 2) / 20) * distance.mean() / distance
        field += amplitude * np.exp(1j * (wavenumber * distance + rng.uniform(0, 2 * np.pi)))
        power += amplitude**2
    level = 10 * np.log10(np.where(power > 0, abs(field) ** 2 if coherent else power, np.nan))
    for _ in range(rng.integers(0, 3)):
        if (building := polygon(rng, street_angle)).mean() < 0.3:
            level[building] = np.nan
    if rng.random() < 0.2:  # shadowing and noise, as measured maps have
        level += rng.uniform(0, 5) * smooth_noise(rng, rng.uniform(2, 12)) + rng.normal(0, rng.uniform(0, 3), X.shape)
    return level


def example(rng: np.random.Generator) -> np.ndarray:
    """The input channels, then the labels."""
    while True:
        coherent = rng.random() < 0.45
        truth = scene(rng, coherent)
        share = rng.uniform(0.15, 0.65) if rng.random() < (0.9 if coherent else 0.1) else np.exp(rng.uniform(-3.7, -2))
        measured = np.where(rng.random(X.shape) < share, truth, np.nan)
        known = ~np.isnan(measured)
        if known.sum() > 60:
            break
    grid = maps.Grid(0, 0, 1, X.shape)
    estimate = maps.MMSE(24).fit(grid.centers(known), measured[known]).predict_grid(grid)
    if share > 0.15:  # as Auto does, blend in the spectral estimate as far as it helps
        change = np.nan_to_num(spectral_fill(measured) - estimate)
        scored = np.isfinite(truth) & ~known
        estimate += change * np.clip(change[scored] @ (truth - estimate)[scored] / (change[scored] ** 2).sum(), 0, 1)
    estimate = np.where(known, measured, estimate)
    labels = np.where(known, np.nan, truth - estimate) / refiner.SCALE_DB
    return np.concatenate([refiner.tiers_of(measured, estimate), labels[None]]).astype(np.float16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=6000)
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--output", default=refiner.WEIGHTS)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    pool = torch.from_numpy(np.stack([example(rng) for _ in range(options.scenes)]))
    # Each scene counts by its relative error, so that quiet ones are learned too.
    weights = 1 / (pool[:, -1].float().square().nanmean(dim=(1, 2)) + 0.1)
    network = refiner.UNet().to(memory_format=torch.channels_last)
    optimizer, totals = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True), torch.zeros(2)
    for step in range(1, options.steps + 1):
        set_learning_rate(optimizer, 1.5e-3, step / options.steps)
        chosen, corners = rng.integers(len(pool), size=BATCH), rng.integers(SIDE - PATCH + 1, size=(BATCH, 2))
        patches = [pool[i, :, r : r + PATCH, c : c + PATCH] for i, (r, c) in zip(chosen, corners, strict=True)]
        batch = turned(torch.stack(patches).float(), int(rng.integers(8)))
        labels, counted = batch[:, -1].nan_to_num(), ~batch[:, -1].isnan() * weights[chosen, None, None]
        with torch.autocast("cpu", torch.bfloat16):
            out = network(batch[:, :-1].contiguous(memory_format=torch.channels_last))[:, 0]
        loss = ((out.float() - labels).square() * counted).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        totals += torch.stack([loss.detach(), (labels.square() * counted).mean()])
        if step % 1000 == 0 or step == options.steps:
            print(f"step {step}: RMSE {(totals[0] / totals[1]).sqrt():.3f} of the uncorrected map's", flush=True)
            totals.zero_()
            halves = {name: tensor.half() for name, tensor in network.state_dict().items()}
            save_tensors(options.output, refiner.KIND, halves, {"scenes": options.scenes, "steps": step})


if __name__ == "__main__":
    main()
