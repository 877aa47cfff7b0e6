"""What may be given as a channel: a type, a drop, a recording, or the name of one of the first two."""

from typing import Any, TypeAlias

from fastchan.phy.channels.channel import Channel, as_channel
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.recorded import Recorded
from fastchan.phy.channels.scenarios import NAMES

Model: TypeAlias = Channel | Drop  # these have a realisation for every number
AnyChannel: TypeAlias = Model | Recorded

_SCENARIOS = tuple(name.lower() for name in NAMES)


def is_drop(channel: Any) -> bool:
    return isinstance(channel, Drop) or (isinstance(channel, str) and channel.strip().lower().startswith(_SCENARIOS))


def as_drop(drop: Any) -> Drop:
    if not isinstance(drop, Drop | str):
        raise ValueError(f"drop must be a phy.Drop or a name such as 'UMa-3.5GHz', not {drop!r}")
    return Drop.parse(drop) if isinstance(drop, str) else drop


def as_model(channel: Any) -> Model:
    return as_drop(channel) if is_drop(channel) else as_channel(channel)


def as_any_channel(channel: Any) -> AnyChannel:
    return channel if isinstance(channel, Recorded) else as_model(channel)


def what_is_drawn(channel: Model) -> dict[str, Any]:
    """Plain data that sets its draws apart. All cells of a drop see the same users."""
    return channel.to_dict() | {"cell": None}


def model_from_dict(fields: dict[str, Any]) -> Model:
    return Drop.from_dict(fields) if "scenario" in fields else Channel.from_dict(fields)
