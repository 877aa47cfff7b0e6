"""The networks' training loop: early stopping, and checkpoints that resume exactly."""

import copy
import math
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastchan._files import PathLike, check_writable
from fastchan._progress import Bar
from fastchan._torch import load_tensors, restore, save_tensors, set_learning_rate, torch

Batch = tuple[torch.Tensor, torch.Tensor]
_KIND = "a recogniser's checkpoint"
_CHECKSUM_SLOTS = 4096


class Source(NamedTuple):
    """`epoch(n)` gives the same batches whenever it is asked, which is what lets training resume."""

    epoch: Callable[[int], Iterable[Batch]]
    steps: int  # in an epoch
    validation: Batch
    fingerprint: Any
    checksum: Callable[[], int] = int  # of the slots and labels, where the fingerprint does not fix them


class Schedule(NamedTuple):
    epochs: int
    learning_rate: float
    patience: int


def from_arrays(y: torch.Tensor, labels: torch.Tensor, batch_size: int, seed: int) -> Source:
    """Holds out a tenth of each type for validation."""
    order, known = np.random.default_rng(seed).permutation(len(y)), labels.cpu().numpy()
    held = np.concatenate([order[known[order] == label][::10] for label in np.unique(known)])
    rest = np.setdiff1d(order, held)
    steps = math.ceil(len(rest) / batch_size)

    def epoch(number: int) -> Iterable[Batch]:
        parts = np.array_split(np.random.default_rng([seed, number]).permutation(rest), steps)
        return ((y[rows], labels[rows]) for rows in map(torch.from_numpy, parts))

    def checksum() -> int:
        crc = zlib.crc32(known.astype(np.int64).tobytes())
        for part in y.split(_CHECKSUM_SLOTS):
            crc = zlib.crc32(part.resolve_conj().cpu().contiguous().numpy().data, crc)
        return crc

    fingerprint = [len(y), batch_size, y[0].flatten()[0].real.item()]
    return Source(epoch, steps, (y[held], labels[held]), fingerprint, checksum)


def _prefixed(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


def train(
    network: torch.nn.Module,
    loss: Callable[[Batch], torch.Tensor],
    evaluate: Callable[[Batch], dict[str, float]],
    source: Source,
    schedule: Schedule,
    checkpoint: PathLike | None,
    identity: str,
) -> list[dict[str, float]]:
    """Leaves the network at its epoch of least validation loss, and returns each epoch's validation scores."""
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    history: list[dict[str, float]] = []
    best, identity = copy.deepcopy(network.state_dict()), repr((identity, schedule, source.steps, source.fingerprint))
    config: dict[str, Any] = {"identity": identity, "checksum": checkpoint and source.checksum()}
    if checkpoint is not None and Path(check_writable(checkpoint)).exists():
        tensors, stored = load_tensors(checkpoint, _KIND)
        foreign = f"{checkpoint} is from a run with other data, labels or settings: repeat those, or name a new file"
        if any(stored.get(name, own) != own for name, own in config.items()):
            raise ValueError(foreign)
        history, best = stored["history"], _under("best", tensors)
        restore(network, best, checkpoint)
        restore(network, _under("now", tensors), checkpoint)
        # Format 1 has no checksum of the data, but other data or labels give another validation loss.
        if "checksum" not in stored and abs(evaluate(source.validation)["loss"] / history[-1]["loss"] - 1) > 1e-3:
            raise ValueError(foreign)
        state = {i: _under(f"adam{i}", tensors) for i, _ in enumerate(network.parameters())}
        for moments, parameter in zip(state.values(), network.parameters(), strict=True):
            expected = {"step": ((), torch.float32)} | dict.fromkeys(
                ("exp_avg", "exp_avg_sq"), (parameter.shape, parameter.dtype)
            )
            if {name: (tensor.shape, tensor.dtype) for name, tensor in moments.items()} != expected:
                raise ValueError(f"{checkpoint} is damaged: its optimiser's state does not fit the network")
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    def epochs_since_best() -> int:
        return len(history) - 1 - int(np.argmin([scores["loss"] for scores in history])) if history else 0

    with Bar("Training") as bar:
        while len(history) < schedule.epochs and epochs_since_best() < schedule.patience:
            for step, batch in enumerate(source.epoch(len(history)), 1):
                done = (len(history) + step / source.steps) / schedule.epochs
                set_learning_rate(optimizer, schedule.learning_rate, done)
                optimizer.zero_grad()
                loss(batch).backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
                optimizer.step()
                bar(done)
            history.append(evaluate(source.validation))
            if epochs_since_best() == 0:
                best = copy.deepcopy(network.state_dict())
            if checkpoint is not None:
                tensors = _prefixed("now", network.state_dict()) | _prefixed("best", best)
                for i, moments in optimizer.state_dict()["state"].items():
                    tensors |= _prefixed(f"adam{i}", moments)
                save_tensors(checkpoint, _KIND, tensors, config | {"history": history})
    network.load_state_dict(best)
    return history
