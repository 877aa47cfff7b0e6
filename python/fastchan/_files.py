"""Writing a file so that a kill, a full disk or another writer leaves the old one whole."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


class _Terminated(BaseException):
    pass


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process.

    A signal that the program handles or ignores is left to it.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise _Terminated

    in_main = threading.current_thread() is threading.main_thread()
    taken = [own for own in (signal.SIGTERM, signal.SIGHUP) if in_main and signal.getsignal(own) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Waits until no other process or thread holds this for `path`. It may be nested."""
    from filelock import FileLock

    path = check_writable(path).resolve()
    name = path.with_name(f".{path.name}.lock")
    with unwinding_on_signals(), FileLock(name, is_singleton=True) as lock:
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                name.unlink(missing_ok=True)  # filelock's waiters notice, and start again


@contextmanager
def parsing(path: PathLike, kind: str) -> Iterator[None]:
    """Turns whatever a library raises on broken bytes into one error."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path} does not exist")
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind}: {error}") from error


def check_writable(path: PathLike) -> Path:
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    return path


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path = check_writable(path).resolve()
    temporary = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    with unwinding_on_signals():
        try:
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(temporary)):
                raise
            raise OSError(error.errno, f"cannot write {path}: {os.strerror(error.errno)}") from error
        finally:
            temporary.unlink(missing_ok=True)
