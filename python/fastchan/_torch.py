"""torch for the networks: importing it, choosing its device, and their safetensors files."""

import json
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastchan._checks import device_parts, whole_number
from fastchan._files import PathLike, parsing, replacing

try:
    import safetensors
    import torch
    from safetensors.torch import save as _serialize
except ImportError as error:
    raise ImportError(
        f"the networks need torch and safetensors ({error}): install fastchan's `nn` extra, "
        "or use maps.Auto() for maps and wct.Likelihood for channel types, which need neither"
    ) from error

__all__ = ["load_tensors", "reproducibly", "restore", "save_tensors", "torch", "torch_device"]

FORMAT_VERSION = 2

_WARM_UP, _LAST_RATE = 1 / 15, 0.005  # shares of the training and of the peak; checkpoints resume on these


def torch_device(name: str | None) -> torch.device:
    if device_parts(name or "cpu")[0] == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("torch sees no GPU: it needs a CUDA build of torch, an NVIDIA driver and a GPU")
    return torch.device(name or "cpu")


@contextmanager
def reproducibly(seed: int) -> Iterator[None]:
    """Seeds torch's initialisers and turns gradients on, leaving the program's own settings as they were."""
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(whole_number("seed", seed, 0, 2**63 - 1))
            yield
    finally:
        torch.backends.cudnn.deterministic = deterministic


def save_tensors(path: PathLike, kind: str, tensors: dict[str, torch.Tensor], config: dict[str, Any]) -> None:
    metadata = {"kind": kind, "format_version": str(FORMAT_VERSION), "config": json.dumps(config)}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata["crc32"] = _checksum(tensors, metadata)
    with replacing(path) as temporary:
        temporary.write_bytes(_serialize(tensors, metadata))


def load_tensors(path: PathLike, kind: str) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    with parsing(path, "a safetensors file"), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - not a dict
    if "kind" not in metadata:
        raise ValueError(f"{path} holds no fastchan model, or is damaged")
    with parsing(path, "a fastchan model"):
        version = int(metadata["format_version"])
        if version <= FORMAT_VERSION and metadata["crc32"] != _checksum(tensors, metadata):
            raise ValueError("its contents do not match their checksum")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, from a newer fastchan: upgrade to read it")
    if metadata["kind"] != kind:
        raise ValueError(f"{path} holds {metadata['kind']}, not {kind}")
    return tensors, json.loads(metadata["config"])


def restore(module: torch.nn.Module, tensors: dict[str, torch.Tensor], path: PathLike) -> None:
    """Load a file's tensors into `module`. Format 1's checksum left out their names, shapes and types."""
    if _layout(tensors) != _layout(module.state_dict()):
        raise ValueError(f"{path} is damaged: its tensors do not fit the network that it describes")
    module.load_state_dict(tensors)


def _layout(tensors: dict[str, torch.Tensor]) -> str:
    return json.dumps([(name, tensors[name].shape, str(tensors[name].dtype)) for name in sorted(tensors)])


def _checksum(tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> str:
    crc = zlib.crc32(metadata["config"].encode())
    if metadata["format_version"] != "1":
        crc = zlib.crc32((metadata["format_version"] + metadata["kind"] + _layout(tensors)).encode(), crc)
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].numpy().tobytes(), crc)
    return str(crc)


def set_learning_rate(optimizer: torch.optim.Optimizer, peak: float, done: float) -> None:
    """A linear warm-up and a cosine decay, at the share `done` of the training.

    torch's schedulers count steps in a state of their own, which a checkpoint of format 1 does not hold.
    """
    optimizer.param_groups[0]["lr"] = peak * min(done / _WARM_UP, _LAST_RATE + (1 + math.cos(math.pi * done)) / 2)
