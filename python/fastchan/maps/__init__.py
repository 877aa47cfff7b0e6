"""Channel maps: from scattered measurements to the level at any place, with its uncertainty."""

from fastchan._lazy import attach as _attach

_WITH_TORCH = ["CoordinateMLP", "TwoStep"]
__getattr__, __dir__, __all__ = _attach(__name__, __file__, torch=_WITH_TORCH, safetensors=_WITH_TORCH)
