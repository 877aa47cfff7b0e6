"""Link adaptation: from the channel type to the MCS, block errors and throughput."""

from fastchan._lazy import attach as _attach

__getattr__, __dir__, __all__ = _attach(__name__, __file__, gymnasium=["Environment"])
