"""The radio technologies of technologies.toml: their names, and the defaults of their quantities."""

from .names import TECHNOLOGY_TABLE, squash
from .quantities import QUANTITIES, Quantity, quantity_called

CELLULAR = ("GSM", "UMTS", "CDMA", "LTE", "NR")
SHORT_RANGE = ("WiFi", "Bluetooth", "BLE", "LoRa")
SPELLINGS = {spelling: name for name, fields in TECHNOLOGY_TABLE.items() for spelling in fields["names"]}
SIGNAL_POWER = "signal power"  # LoRa's, without the noise that its RSSI includes


def technology_name(spelling: str) -> str:
    """The name that logs are given for a spelling such as "4g"."""
    return SPELLINGS.get(squash(spelling), spelling.upper())


def defaults_of(technology: str, quantity: str, unit: str) -> Quantity:
    """A quantity, or a level without a name, with the threshold, classes and range that it has in a technology."""
    usual, fields = quantity_called(quantity), TECHNOLOGY_TABLE.get(technology, {})
    if unit == "dBm" and not quantity:
        usual = QUANTITIES["RSRP"]
    is_own = unit == "dBm" and quantity in ("", SIGNAL_POWER, fields.get("level"))
    own = fields if is_own else fields.get(quantity, {}) if quantity in QUANTITIES else {}
    return usual._replace(**{name: own[name] for name in ("threshold", "classes", "range") if name in own})
