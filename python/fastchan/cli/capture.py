"""Options of the commands that read or imitate a real receiver's SRS."""

from typing import Annotated

from typer import Option

Axes = Annotated[str | None, Option(help="The array's axes, such as subcarrier,symbol,rx,slot.")]
Variable = Annotated[str | None, Option(help="The array's name in a .mat file, such as srs or capture.srs.")]
Jumps = Annotated[bool, Option("--jumps", help="An impaired receiver whose gain, phases and timing jump for each SRS.")]
