"""LoRaWAN uplinks of The Things Stack (v3) and The Things Network (v2), to a row for each gateway."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .rows import Row, scalars, sheet_of
from .sheets import Sheet, role_of

_FIX_ROLES = ("lat", "lon", "altitude", "accuracy")
_HZ_PER_MHZ = 1e6


def find_uplink(record: Row) -> Row | None:
    """The storage integration wraps each message in "result", and the console's events in "data"."""
    for message in record, _at(record, "result"), _at(record, "data"):
        if _at(message, "uplink_message") or ("dev_id" in message and "gateways" in _at(message, "metadata")):
            return message
    return None


def read_uplinks(messages: Sequence[Row]) -> Sheet:
    uplinks = [(_v3 if "uplink_message" in message else _v2)(message) for message in messages]
    # The stack repeats a device's last known place in every uplink, also when a tracker has lost its fix.
    trackers = {str(shared["device_id"]) for shared, _, _ in uplinks if "lat" in shared}
    registered = set()
    for shared, place, _ in uplinks:
        if (device := str(shared["device_id"])) not in trackers and "lat" in place:
            shared |= place
            registered.add(device)
    rows = (shared | gateway for shared, _, gateways in uplinks for gateway in gateways)
    sheet = sheet_of({name: value for name, value in row.items() if value is not None} for row in rows)
    if not (trackers or registered):
        sheet.advice = "These uplinks hold no position of the device; set a payload formatter that decodes it."
    if registered:
        sheet.notes.append(f"{len(registered):,} of the devices sent no position, and are at their registered one")
    return sheet


def _v3(message: Row) -> tuple[Row, Row, list[Row]]:
    """The fields of the uplink, the place that the network has on record for the device, and the gateways."""
    uplink = _at(message, "uplink_message")
    shared = {
        "time": message.get("received_at") or uplink.get("received_at"),
        "device_id": _at(message, "end_device_ids").get("device_id"),
        "technology": "LoRa",
        "frequency": _at(uplink, "settings").get("frequency"),
    }
    shared |= _payload(_at(uplink, "decoded_payload")) | {"f_cnt": uplink.get("f_cnt")}
    shared |= _others(message, "uplink_message") | _others(uplink, "decoded_payload", "locations", "f_cnt")
    gateways = []
    for gateway in _objects(uplink.get("rx_metadata")):
        # Every gateway of another network has the id "packetbroker".
        broker = _at(gateway, "packet_broker")
        name = broker.get("forwarder_gateway_id") or broker.get("forwarder_gateway_eui")
        gateways.append(_gateway(gateway, name or _at(gateway, "gateway_ids").get("gateway_id")))
    return shared, _fix(_at(uplink, "locations", "frm-payload") or _at(uplink, "locations", "user")), gateways


def _v2(message: Row) -> tuple[Row, Row, list[Row]]:
    metadata = _at(message, "metadata")
    shared = {"time": metadata.get("time"), "device_id": message["dev_id"], "technology": "LoRa"}
    if metadata.get("frequency"):
        shared["frequency"] = round(float(metadata["frequency"]) * _HZ_PER_MHZ)
    shared |= _payload(_at(message, "payload_fields")) | _others(message, "payload_fields", "counter")
    shared["f_cnt"] = message.get("counter")
    return shared, _fix(metadata), [_gateway(one, one.get("gtw_id")) for one in _objects(metadata["gateways"])]


def _gateway(gateway: Row, name: str | None) -> Row:
    """The prefix keeps the gateway's place, clock and channel from passing for the device's."""
    row = {"gateway_id": name, "rssi": gateway.get("rssi", gateway.get("channel_rssi")), "snr": gateway.get("snr")}
    return row | {".".join(("rx", *key)): value for key, value in scalars(gateway) if key[-1] not in row}


def _payload(payload: Row) -> Row:
    """With a prefix, since a device may report an RSSI or a time of its own."""
    return _fix(payload) | {".".join(("payload", *key)): value for key, value in scalars(payload)}


def _fix(record: Row) -> Row:
    """Under one name each, whatever the devices' formatters call them."""
    fix: Row = {}
    for (*_, name), value in scalars(record):
        if (role := role_of(name)) in _FIX_ROLES:
            fix.setdefault(name if role == "accuracy" else role, value)  # the name tells HDOP from metres
    return fix


def _others(record: Row, *without: str) -> Row:
    rest = {name: value for name, value in record.items() if name not in without}
    return {".".join(("uplink", *key)) if role_of(key[-1]) else key[-1]: value for key, value in scalars(rest)}


def _at(record: Any, *names: str) -> Row:
    for name in names:
        record = record.get(name) if isinstance(record, dict) else None
    return record if isinstance(record, dict) else {}


def _objects(items: Any) -> Iterator[Row]:
    return (item for item in (items if isinstance(items, list) else []) if isinstance(item, dict))
