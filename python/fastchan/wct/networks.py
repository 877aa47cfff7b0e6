"""The single-task and multi-task networks of "Channel Type Recognition in Wireless Communications"."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastchan._checks import positive, whole_number
from fastchan._files import PathLike
from fastchan._torch import load_tensors, reproducibly, restore, save_tensors, torch, torch_device
from fastchan.phy.channels.channel import Channel
from fastchan.phy.estimation.doppler import Correlations, Correlator
from fastchan.phy.estimation.front_end import FrontEnd, batches_of, refuse_slot
from fastchan.phy.srs.layout import SRS, checked_srs
from fastchan.phy.synthesis.impairments import Impairments, is_impaired
from fastchan.wct import tracking, training
from fastchan.wct.catalog import DEFAULT_TYPES, Recognizer
from fastchan.wct.features import Invariants, Samples
from fastchan.wct.stream import Stream

_KIND = "a channel-type recogniser"
_MAX_PARAMETERS = 5 * 10**8
_MIN_PER_TYPE = 10
_PREDICT_BATCH = 4096
_VALIDATION_SLOTS = 8192


class _Module(torch.nn.Module):
    center: torch.Tensor
    scale: torch.Tensor

    def __init__(self, front: Samples | Invariants, widths: Sequence[int]) -> None:
        super().__init__()
        self.front, layers = front, []
        for inputs, outputs in itertools.pairwise([front.size, *widths]):
            layers += [linear := torch.nn.Linear(inputs, outputs), torch.nn.SELU()]
            torch.nn.init.normal_(linear.weight, std=inputs**-0.5)
            torch.nn.init.zeros_(linear.bias)
        linear.weight.data *= 0.1
        self.layers = torch.nn.Sequential(*layers[:-1])
        self.register_buffer("center", torch.zeros(front.size))
        self.register_buffer("scale", torch.ones(front.size))

    def standardize(self, y: torch.Tensor) -> None:
        """Set the input's scaling from training slots."""
        features = self.front(y)
        spread = features.std(dim=0) + 1e-30
        self.center.copy_(features.mean(dim=0))
        if isinstance(self.front, Invariants):
            self.scale.copy_(1 / spread.clamp(min=0.1))
        else:  # most dimensions hold only noise, and are kept small
            signal = (spread / spread.median() - 1).clamp(0, 1)
            self.scale.copy_((0.3 + 5 * signal) / spread)

    def forward(self, y: torch.Tensor) -> torch.Tensor:
        return self.layers((self.front(y) - self.center) * self.scale)


class _Network(Recognizer):
    """Fully connected SELU layers of `hidden` units on the descrambled samples.

    With `compact=True` it is a small network on features that gain, phase and timing do not change.
    """

    def __init__(
        self,
        types: Iterable[Channel | str] = DEFAULT_TYPES,
        srs: SRS | None = None,
        num_rx: int = 2,
        *,
        compact: bool = False,
        hidden: Sequence[int] | None = None,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        super().__init__(types, srs and checked_srs(srs), num_rx)
        self.compact, self.seed, self.device = bool(compact), whole_number("seed", seed, 0), torch_device(device)
        default = (192, 160, 128) if compact else (3500, 2000, 500)
        self.hidden = [whole_number("each of hidden", width, 1) for width in (default if hidden is None else hidden)]
        by_head = self._head_labels()
        self.heads = {head: list(dict.fromkeys(labels)) for head, labels in by_head.items()}
        self._classes = torch.tensor(
            [[self.heads[head].index(v) for v in by_head[head]] for head in by_head], device=self.device
        )
        self.history_: list[dict[str, float]] = []
        self.impaired_: bool | None = None  # whether it was trained on an impaired receiver, if that is known
        self._module = self._new_module()

    def _head_labels(self) -> dict[str, list[str]]:
        """For each head, the class of each type."""
        raise NotImplementedError

    def _new_module(self) -> _Module:
        front, widths = (
            (Invariants if self.compact else Samples)(self),
            [*self.hidden, sum(map(len, self.heads.values()))],
        )
        if (size := sum(map(math.prod, itertools.pairwise([front.size, *widths])))) > _MAX_PARAMETERS:
            raise ValueError(
                f"the network would have {size:,} weights, past the limit of {_MAX_PARAMETERS:,}: use compact=True"
            )
        with reproducibly(self.seed):
            return _Module(front, widths).to(self.device)

    @property
    def num_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._module.parameters())

    def _check_receiver(self, impairments: Impairments | None) -> None:
        # Where training left no record, only the compact network's features are known to survive impairments.
        if is_impaired(impairments) and not (self.compact if self.impaired_ is None else self.impaired_):
            raise ValueError(
                "this network is for an ideal receiver, but the slots are impaired: "
                "train one with impairments (fastchan train --compact), or use the likelihood"
            )

    def _tensor(self, y: Any) -> torch.Tensor:
        if not isinstance(y, torch.Tensor):
            on_gpu = hasattr(y, "__cuda_array_interface__")
            y = torch.as_tensor(y) if on_gpu else torch.from_numpy(np.require(y, np.complex64, ["C", "W"]))
        y = self._check_shape(y.detach().to(torch.complex64))
        if not (usable := torch.view_as_real(y.resolve_conj()).flatten(1).norm(dim=1) < 1e18).all():
            raise refuse_slot(int(usable.int().argmin()))
        return y

    def _by_head(self, y: torch.Tensor) -> list[torch.Tensor]:
        logits = self._module(y.to(self.device)).split([len(classes) for classes in self.heads.values()], dim=1)
        return [part.log_softmax(dim=1) for part in logits]

    def _by_type(self, heads: list[torch.Tensor]) -> torch.Tensor:
        """The heads' log-probabilities, summed for each type that exists."""
        return torch.stack([head[:, classes] for head, classes in zip(heads, self._classes, strict=True)]).sum(dim=0)

    def _loss(self, batch: training.Batch) -> torch.Tensor:
        return torch.nn.functional.nll_loss(self._by_type(self._by_head(batch[0])), batch[1].to(self.device))

    @torch.no_grad()
    def _infer(self, y: torch.Tensor) -> list[torch.Tensor]:
        return [torch.cat(parts) for parts in zip(*map(self._by_head, y.split(_PREDICT_BATCH)), strict=True)]

    def _evaluate(self, batch: training.Batch) -> dict[str, float]:
        scores, labels = self._by_type(self._infer(batch[0])), batch[1].to(self.device)
        accuracy = (scores.argmax(dim=1) == labels).float().mean().item()
        return {"loss": torch.nn.functional.nll_loss(scores, labels).item(), "accuracy": accuracy}

    def _source(self, y: Any, labels: Any, batch_size: int, epoch_slots: int) -> training.Source:
        if isinstance(y, Stream):
            if labels is not None or (y.layout.types, y.layout.srs, y.layout.num_rx) != (
                self.types,
                self.srs,
                self.num_rx,
            ):
                raise ValueError(
                    "a Stream must have this recogniser's types, SRS and num_rx, and brings its own labels"
                )
            steps = math.ceil(epoch_slots / batch_size)
            return training.Source(
                lambda epoch: (y.batch(epoch * steps + step, batch_size, device=self.device) for step in range(steps)),
                steps,
                y.batch(0, _VALIDATION_SLOTS, "validation", self.device),
                [y.seed, y.snr_db, y.impairments, batch_size],
            )
        slots = self._tensor(y)
        if labels is None or np.shape(labels := labels.cpu() if isinstance(labels, torch.Tensor) else labels) != (
            len(slots),
        ):
            raise ValueError(f"labels must hold a name or an index for each of the {len(slots)} slots")
        indices = self._label_indices(labels)
        if (counts := np.bincount(indices, minlength=len(self.types))).min() < _MIN_PER_TYPE:
            raise ValueError(f"{self.names[counts.argmin()]} has {counts.min()} slots; each type needs {_MIN_PER_TYPE}")
        return training.from_arrays(slots, torch.from_numpy(indices).to(slots.device), batch_size, self.seed)

    def fit(
        self,
        y: ArrayLike | Stream,
        labels: ArrayLike | None = None,
        *,
        epochs: int = 12,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        patience: int = 5,
        epoch_slots: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Train afresh, and keep the epoch that does best on validation slots.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier]. Or a `Stream`, which makes fresh ones.
            labels: Each slot's type [slot], as a name or an index; none with a `Stream`.
            epochs: The most passes over the slots.
            batch_size: Slots in a step; 2,048, or 512 if compact.
            learning_rate: Its peak; 0.001, or 0.003 if compact.
            patience: Training stops after this many epochs without gain.
            epoch_slots: Slots of a `Stream` in an epoch; 69,750, or 200,000 if compact.
            checkpoint: A file that is written after each epoch, and resumed if it exists.

        Returns:
            This network.

        Raises:
            ValueError: The slots or labels do not fit, or the checkpoint is from another run.
        """
        defaults = (512, 3e-3, 200_000) if self.compact else (2048, 1e-3, 69_750)
        size, rate, slots = (
            d if v is None else v for v, d in zip((batch_size, learning_rate, epoch_slots), defaults, strict=True)
        )
        schedule = training.Schedule(
            whole_number("epochs", epochs, 1), positive("learning_rate", rate), whole_number("patience", patience, 1)
        )
        source = self._source(y, labels, whole_number("batch_size", size, 2), whole_number("epoch_slots", slots, 1))
        self._module, self.history_ = self._new_module(), []
        self.impaired_ = is_impaired(y.impairments) if isinstance(y, Stream) else None
        self._module.standardize(
            torch.cat([batch[0] for batch in itertools.islice(source.epoch(0), 8)]).to(self.device)
        )
        with reproducibly(self.seed):
            identity = json.dumps(self._config())
            self.history_ = training.train(
                self._module, self._loss, self._evaluate, source, schedule, checkpoint, identity
            )
        return self

    def _trained(self) -> None:
        if not self.history_:
            raise ValueError(f"this {type(self).__name__} is not trained yet: call fit or load")

    def _heads_of(self, y: ArrayLike) -> list[torch.Tensor]:
        self._trained()
        return self._infer(self._tensor(y))

    def predict_proba(self, y: ArrayLike) -> NDArray[np.float64]:
        """Probabilities [slot, type] for descrambled SRS `y` [slot, rx, port, symbol, subcarrier]."""
        return self._by_type(self._heads_of(y)).double().softmax(dim=1).cpu().numpy()

    def predict(self, y: ArrayLike) -> NDArray[np.str_]:
        """A name [slot] for each of `y` [slot, rx, port, symbol, subcarrier]. A network never answers "unknown"."""
        return np.array(self.names)[self.predict_proba(y).argmax(axis=1)]

    def accumulate(self, y: ArrayLike, continuous: bool = True) -> tracking.Track:
        """The verdict after each slot, from all slots so far.

        Args:
            y: Descrambled SRS, complex [slot, rx, port, symbol, subcarrier].
            continuous: Whether the slots follow one another on one link, `srs.period_slots` apart, so that they are
                correlated and show the Doppler. Otherwise they are independent draws of one type.

        Returns:
            `names` [slot] and `probabilities` [slot, type].
        """
        seen = None
        if continuous:
            front_end, correlator = FrontEnd(self.srs, continuous=True), Correlator(self.srs)
            parts = [correlator(front_end(batch)) for batch in batches_of(self._tensor(y).cpu().numpy(), self.srs)]
            seen = Correlations(*map(np.concatenate, zip(*parts, strict=True)))
        return tracking.Tracker(self).of_probabilities(self.predict_proba(y), seen)

    def _config(self) -> dict[str, Any]:
        layout = {
            "types": [channel.to_dict() for channel in self.types],
            "srs": self.srs.to_dict(),
            "num_rx": self.num_rx,
        }
        return {
            "network": type(self).__name__,
            **layout,
            "compact": self.compact,
            "hidden": self.hidden,
            "seed": self.seed,
        }

    def save(self, path: PathLike) -> None:
        """Write safetensors to `path`, with the types and the SRS layout."""
        self._trained()
        save_tensors(
            path,
            _KIND,
            self._module.state_dict(),
            self._config() | {"history": self.history_, "impaired": self.impaired_},
        )

    @classmethod
    def load(cls, path: PathLike, device: str | None = None) -> Self:
        network = load(path, device)
        if not isinstance(network, cls):
            raise ValueError(f"{path} holds a {type(network).__name__}, not a {cls.__name__}")
        return network


class SingleTask(_Network):
    """The paper's first network: fully connected SELU layers, with one output for each type. It needs torch.

    Args:
        types: The channels to tell apart, or their names.
        srs: The layout; by default `phy.SRS()`.
        num_rx: Receive antennas, up to 8.
        compact: Whether to use a small network on features that gain, phase and timing do not change.
        hidden: The units in each layer; by default the paper's 3,500, 2,000 and 500, unless compact.
        seed: Of the weights and the order of training.
        device: Where it runs: "cpu" (the default), "cuda" or "cuda:N".

    Attributes:
        names: The types' names, in the order of `predict_proba`.
        history_: After `fit`, each epoch's validation loss and accuracy.

    Raises:
        ValueError: Two types cannot be told apart.
    """

    def _head_labels(self) -> dict[str, list[str]]:
        return {"type": self.names}


class MultiTask(_Network):
    """The paper's second network, with heads for the delay profile, the correlation and the Doppler. It needs torch.

    A type's probability is the product over the heads, among the types that exist. `heads` lists their classes.

    Args:
        types: The channels to tell apart, or their names.
        srs: The layout; by default `phy.SRS()`.
        num_rx: Receive antennas, up to 8.
        compact: Whether to use a small network on features that gain, phase and timing do not change.
        hidden: The units in each layer; by default the paper's 3,500, 2,000 and 500, unless compact.
        seed: Of the weights and the order of training.
        device: Where it runs: "cpu" (the default), "cuda" or "cuda:N".

    Attributes:
        names: The types' names, in the order of `predict_proba`.
        history_: After `fit`, each epoch's validation loss and accuracy.

    Raises:
        ValueError: Two types cannot be told apart.
    """

    def _head_labels(self) -> dict[str, list[str]]:
        return {
            "profile": [channel.profile_name for channel in self.types],
            "correlation": [
                c.correlation_name + "-DL" * (c.direction == "downlink") if not c.is_awgn else "none"
                for c in self.types
            ],
            "doppler": [f"{channel.doppler_hz:g} Hz" for channel in self.types],
        }

    def predict_head_proba(self, y: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """For each head, the probabilities [slot, class] of the slots `y`."""
        return {
            name: head.double().exp().cpu().numpy() for name, head in zip(self.heads, self._heads_of(y), strict=True)
        }

    def predict_heads(self, y: ArrayLike) -> dict[str, NDArray[np.str_]]:
        """For each head, its own answer [slot] for the slots `y`."""
        return {name: np.array(self.heads[name])[p.argmax(axis=1)] for name, p in self.predict_head_proba(y).items()}


def load(path: PathLike, device: str | None = None) -> SingleTask | MultiTask:
    """Open a saved network.

    Args:
        path: A file from a network's `save`, or from `fastchan train`.
        device: Where it runs: "cpu" (the default), "cuda" or "cuda:N".

    Returns:
        The network, of whichever kind was saved.

    Raises:
        ValueError: The file is damaged, is no network, or is from a newer fastchan.
    """
    tensors, config = load_tensors(path, _KIND)
    kind = MultiTask if config["network"] == "MultiTask" else SingleTask
    options = {name: config[name] for name in ("num_rx", "compact", "hidden", "seed")}
    network = kind(map(Channel.from_dict, config["types"]), SRS(**config["srs"]), device=device, **options)
    restore(network._module, tensors, path)
    network.history_, network.impaired_ = config["history"], config.get("impaired")
    return network
