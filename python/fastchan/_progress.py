"""Progress bars. They appear on a terminal only, once a job has run for a second, and one at a time."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

DELAY_S = 1.0
_terminal = threading.Lock()


class Bar:
    """Call it with the share of the work that is done."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._started: float | None = None
        self._display: Any = None

    def __call__(self, share_done: float) -> None:
        if self._started is None:
            self._started = time.monotonic()
        if self._display is None and self._is_due(self._started) and _terminal.acquire(blocking=False):
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._display.add_task(self.label, total=1)
            self._display.start()
        if self._display is not None:
            self._display.update(self._task, completed=share_done)

    @staticmethod
    def _is_due(started: float) -> bool:
        return time.monotonic() - started >= DELAY_S and sys.stderr is not None and sys.stderr.isatty()

    def close(self) -> None:
        self._started = None
        if self._display is not None:
            self._display.stop()
            self._display = None
            _terminal.release()

    def __enter__(self) -> "Bar":
        self(0)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def tracked(items: Sequence[T], label: str) -> Iterator[T]:
    with Bar(label) as bar:
        for done, item in enumerate(items, 1):
            yield item
            bar(done / len(items))
