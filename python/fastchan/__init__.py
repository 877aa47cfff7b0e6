"""Channel maps (`maps`), fading and SRS (`phy`), type recognition (`wct`) and link adaptation (`link`)."""

from fastchan._lazy import attach as _attach

__getattr__, __dir__, __all__ = _attach(__name__, __file__, distributed=["distributed"])

__version__ = "0.2.0"
