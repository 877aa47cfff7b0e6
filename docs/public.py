"""What the reference lists."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "python/fastchan"


def public_names(package: str) -> dict[str, str]:
    """Each name of a package, with the path of its definition. Nothing is imported, so torch is not needed."""
    folder = PACKAGE.joinpath(*package.split(".")[1:])
    listing = next(path for name in ("__init__.pyi", "__init__.py") if (path := folder / name).exists())
    imports = (node for node in ast.parse(listing.read_text()).body if isinstance(node, ast.ImportFrom) and node.module)
    return {
        alias.name: f"{package + '.' if node.level else ''}{node.module}.{alias.name}"
        for node in imports
        for alias in node.names
    }
