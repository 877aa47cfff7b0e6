"""Options that several commands share, and printing."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fastchan._text import printable

Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler's address, or 'local' to start a cluster here.")]
Technology = Annotated[str | None, Option(help="Use the map of this technology, such as LTE.")]
Operator = Annotated[str | None, Option(help="Use this operator's map, by name or by MCC and MNC.")]
Floor = Annotated[str | None, Option(help="Use the map of this floor, or of this height in metres.")]
Cells = Annotated[
    list[str] | None, Option("--cell", help="Use this transmitter's layer; repeat it for the best of several.")
]
Quantity = Annotated[
    str | None, Option(help="Map this rather than the level: sinr, rsrq, throughput, latency, delivery, a column.")
]
Threshold = Annotated[
    float | None,
    Option(help="The value that counts as covered (by default, the technology's usual one); rates in kbit/s."),
]
Scans = Annotated[
    bool | None, Option("--scans/--no-scans", help="The log has every transmitter heard, or only the server.")
]
Outages = Annotated[
    bool | None, Option("--outages/--no-outages", help="Every row without a level had no service, or none.")
]
Title = Annotated[str | None, Option(help="Of pages and pictures.")]
Background = Annotated[Path | None, Option(help="A GeoTIFF or a floor plan to draw the map over.")]
BackgroundScale = Annotated[float | None, Option(help="Metres for each pixel of a floor plan.")]
BackgroundOrigin = Annotated[str | None, Option(help="X,Y of a floor plan's lower left corner (0,0).")]
Tiles = Annotated[str | None, Option(help="A page's streets, as https://HOST/{z}/{x}/{y}.png (OpenStreetMap).")]
TilesCredit = Annotated[str, Option(help="The credit that the provider of --tiles asks for.")]
Since = Annotated[str | None, Option(help="Only records from this date or time on, as 2026-03-14.")]
Until = Annotated[str | None, Option(help="Only records up to this date or time.")]
Bands = Annotated[list[str] | None, Option("--band", help="Only this band, such as B20, n78 or 2.4; repeatable.")]
Carriers = Annotated[list[str] | None, Option("--carrier", help="Only this EARFCN, ARFCN or channel; repeatable.")]
Ssids = Annotated[list[str] | None, Option("--ssid", help="Only this Wi-Fi network; repeatable.")]
Within = Annotated[str | None, Option(help="Clip to the polygons of this GIS file, or to WKT in lon and lat.")]

Types = Annotated[str | None, Option(help="Channels, separated by commas; the five default types if not given.")]
Snrs = Annotated[str, Option("--snr", help="In dB: a list such as 0,10,20, or first:last[:step].")]
Axes = Annotated[str | None, Option(help="The array's axes, such as subcarrier,symbol,rx,slot.")]
Variable = Annotated[str | None, Option(help="The array's name in a .mat file, such as srs or capture.srs.")]
Tones = Annotated[
    str | None, Option(help="Not SRS: the tones' indices, such as -28:-1,1:28, which are --spacing-khz apart.")
]
PeriodMs = Annotated[float | None, Option(help="With --tones: the time between rows that follow one another.")]
Jumps = Annotated[bool, Option("--jumps", help="An impaired receiver whose gain, phases and timing jump for each SRS.")]
NumRb = Annotated[int | None, Option(help="Resource blocks sounded (16).")]
Comb = Annotated[int | None, Option(help="2, 4 or 8 (2).")]
NumSymbols = Annotated[int | None, Option(help="SRS symbols a slot: 1, 2 or 4 (2).")]
NumRx = Annotated[int | None, Option(help="Receive antennas (2).")]
SpacingKhz = Annotated[float | None, Option(help="Subcarrier spacing: 15, 30, 60 or 120 (15).")]
SrsSettings = Annotated[list[str] | None, Option("--srs", help="Any other phy.SRS setting, such as num_ports=2.")]
Impaired = Annotated[
    bool | None, Option("--impaired/--ideal", help="Unknown gain, phases, timing and frequency, or not.")
]
DEFAULT_TYPES = "AWGN,EPA5-low,EPA5-high,EVA5-low,EVA5-high"


def given(**options: Any) -> Any:
    return {name: value for name, value in options.items() if value}


def type_names(text: str | None, num_rx: int | None) -> list[str]:
    """The types given, or the default ones; one antenna has no correlation to tell apart."""
    return names(text) if text else [name for name in names(DEFAULT_TYPES) if num_rx != 1 or "high" not in name]


def srs_options(settings: list[str] | None, spacing_khz: float | None, **named: int | None) -> dict[str, Any]:
    """The arguments for `phy.SRS` that were given."""
    from dataclasses import fields

    from fastchan.phy import SRS

    given: dict[str, Any] = named | {"spacing_hz": None if spacing_khz is None else 1e3 * spacing_khz}
    for name, _, text in (setting.partition("=") for setting in settings or []):
        if name not in (known := [field.name for field in fields(SRS)]) or not text:
            raise ValueError(f"--srs takes NAME=VALUE, with a name from {', '.join(known)}")
        given[name] = int(text) if text.isdigit() else {"true": True, "false": False}.get(text.lower(), text)
    return {name: value for name, value in given.items() if value is not None}


def tones_of(tones: str | None, period_ms: float | None, layout: dict[str, Any], continuous: bool) -> Any:
    """The `phy.Tones` that the options describe, or None if they are for SRS. `layout` is from `srs_options`."""
    from fastchan.phy import Tones

    if tones is None and period_ms is None:
        return None
    if not tones or list(layout) != ["spacing_hz"] or (continuous and period_ms is None):
        raise ValueError(
            "--tones needs --spacing-khz, and --period-ms for rows that follow one another, and takes no SRS options; "
            "for SRS, give the period as --period-slots"
        )
    indices = [tone for part in names(tones) for tone in numbers("--tones", part)]
    whole = [int(index) if index.is_integer() else index for index in indices]
    return Tones(whole, layout["spacing_hz"], 1e-3 * (1 if period_ms is None else period_ms))


def say(text: object = "", flush: bool = False) -> None:
    print(printable(text), flush=flush)


def area_text(km2: float) -> str:
    return f"{km2:.2f} km²" if km2 >= 0.1 else f"{1e6 * km2:,.0f} m²"


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text to the left and numbers to the right; floats should come formatted."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        numeric = all(line[column][:1] in "-0123456789" for line in lines[1:])
        for line in lines:
            line[column] = line[column].rjust(width) if numeric else line[column].ljust(width)
    print("\n".join("  ".join(line).rstrip() for line in lines))


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def numbers(option: str, text: str) -> list[float]:
    """A list separated by commas, or a range first:last[:step] that includes its end."""
    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        first, last, step = map(float, (text + ":1" * (text.count(":") == 1)).split(":"))
        count = int((last - first) / step + 1e-9) + 1
        if 0 < count <= 10_000:
            return [round(first + i * step, 9) for i in range(count)]
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(f"{option} takes numbers separated by commas, or first:last[:step], not {text!r}")


def check_distinct(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse to write one file twice, or over an input or any file in a folder that is one, under whatever name."""

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    files = (own for path in inputs if path for own in (path.rglob("*") if path.is_dir() else [path]))
    taken = {identity(path): "is an input" for path in files}
    for path in filter(None, outputs):
        if why := taken.get(identity(path)):
            raise ValueError(f"cannot write {path}: it {why}; give each file its own name")
        taken[identity(path)] = "is named for two outputs"


def check_output(path: Path, suffixes: Iterable[str]) -> None:
    """Refuse a bad name before the work rather than after."""
    from fastchan._files import check_writable

    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    check_writable(path)
