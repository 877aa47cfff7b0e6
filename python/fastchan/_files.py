"""Writing a file so that a kill, a full disk or another writer leaves the old one whole."""

import fcntl
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_held = threading.local()  # by the names of this thread's lock files
_partial: set[Path] = set()


class Terminated(BaseException):
    """By SIGTERM or SIGHUP."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process.

    A signal that the program handles or ignores is left to it.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise Terminated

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


def _open_lock(name: Path) -> int:
    """Not by filelock, which needs to write to it: it may be another account's, or left by one that crashed."""
    try:
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        if not os.access(name.parent, os.W_OK):
            raise
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW)
    with suppress(OSError):
        if os.fstat(descriptor).st_nlink == 1:
            os.fchmod(descriptor, 0o666)  # whatever the umask, since NFS locks only what is open for writing
    return descriptor


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Waits until no other process or thread holds this for `path`. It may be nested."""
    path = check_writable(path).resolve()
    name = path.with_name(f".{path.name}.lock")
    if str(name) in vars(_held):
        yield
        return
    with unwinding_on_signals(), ExitStack() as stack:
        while True:
            with suppress(FileNotFoundError):  # the last holder has removed it, so the next is tried
                stack.close()
                stack.callback(os.close, descriptor := _open_lock(name))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(descriptor), name.stat()):
                    break
            check_writable(path)
        vars(_held)[str(name)] = True
        try:
            yield
        finally:
            del vars(_held)[str(name)]
            with suppress(OSError):  # in a sticky folder, only its owner can
                name.unlink()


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
        raise ValueError(f"{path} is truncated, damaged or not {kind}: {error.__cause__ or error}") from error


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
            _partial.add(temporary)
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
            _partial.discard(temporary)


def remove_partial_files() -> None:
    """Those that other threads are writing, with their journals, before the process ends without waiting for them."""
    for temporary in list(_partial):
        for own in temporary.parent.glob(f"{temporary.name}*"):
            own.unlink(missing_ok=True)
