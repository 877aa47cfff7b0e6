"""A package's names, which are listed in its __init__.pyi and load on first use."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import lazy_loader


def _is_installed(library: str) -> bool:
    try:
        return find_spec(library) is not None
    except (ImportError, ValueError):
        return False


def attach(
    package: str, file: str, **needing: list[str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Its `__getattr__`, `__dir__` and `__all__`.

    The names `needing` a library that is not installed are not listed, so that `import *` and `help` pass them over.
    Asking for one says which extra to install.
    """
    load, _, names = lazy_loader.attach_stub(package, file)
    lacking = {name for library, own in needing.items() if not _is_installed(library) for name in own}
    listed = [name for name in names if name not in lacking]
    return load, listed.copy, listed
