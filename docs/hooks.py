"""Fills the reference pages from the docstrings and from --help, and brings linked source files into the site."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File
from public import public_names

ROOT = Path(__file__).parents[1]
# The sentences that stand in for the reference where the pages are read unbuilt.
_NAMES = re.compile(r"The built site has the docstrings of `(\S+)` here.*")
_COMMANDS = "The built site has each command's `--help` here."
_OUTSIDE = re.compile(r"\]\((?:\.\./){2}([^)#]+)\)")


def _reference(match: re.Match[str]) -> str:
    return "\n".join(
        f"::: {path}\n    options:\n      heading: {label}\n      toc_label: {name}\n      filters: ['!^_']\n"
        for name, path in sorted(public_names(match[1]).items(), key=lambda item: item[0].lower())
        if (label := f"{match[1].removeprefix('fastchan.')}.{name}")
    )


def _commands() -> str:
    from typer.testing import CliRunner

    from fastchan.cli import app

    helps = {
        own.name: CliRunner().invoke(app, [own.name, "--help"], prog_name="fastchan", terminal_width=82).output
        for own in app.registered_commands
    }
    return "\n".join(f"## fastchan {name}\n\n```text\n{text}```\n" for name, text in helps.items())


def on_files(files: Any, config: Any) -> Any:
    linked = {path for page in files.documentation_pages() for path in _OUTSIDE.findall(page.content_string)}
    for path in linked:
        files.append(File.generated(config, f"source/{path}.txt", content=(ROOT / path).read_text()))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source = os.path.relpath("source", Path(page.file.src_uri).parent)
    markdown = _NAMES.sub(_reference, _OUTSIDE.sub(rf"]({source}/\1.txt)", markdown))
    return markdown.replace(_COMMANDS, _commands()) if _COMMANDS in markdown else markdown
