"""Recognising the wireless channel type from SRS."""

from fastchan._lazy import attach as _attach

_WITH_TORCH = ["MultiTask", "SingleTask", "Stream", "load"]
__getattr__, __dir__, __all__ = _attach(__name__, __file__, torch=_WITH_TORCH, safetensors=_WITH_TORCH)
