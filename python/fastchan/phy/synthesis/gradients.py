"""`propagate` as a step of torch's autograd."""

from dataclasses import replace
from typing import Any

import torch

from fastchan._backend import backend_for
from fastchan.phy.synthesis.passage import Passage


class _Step(torch.autograd.Function):
    """The filter or its adjoint. Each is the other's backward pass, so there are gradients of any order."""

    @staticmethod
    def forward(context: Any, passage: Passage, is_adjoint: bool, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        context.reverse = replace(passage, noise=None), not is_adjoint
        with backend_for(*tensors) as backend:
            arrays = [backend.array(tensor, "complex64") for tensor in tensors]
            results = passage.adjoint(backend, *arrays) if is_adjoint else [passage.forward(backend, arrays)]
            return tuple(torch.as_tensor(backend.give(result)) for result in results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *_step(*context.reverse, *gradients)


_step: Any = _Step.apply


def with_gradients(passage: Passage, parts: list[Any], device: str) -> torch.Tensor:
    tensors = [torch.as_tensor(part, dtype=torch.complex64, device=device) for part in parts]
    return _step(passage, False, *(tensor if tensor.ndim == 3 else tensor[None] for tensor in tensors))[0]
