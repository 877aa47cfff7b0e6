"""The `fastchan` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

from fastchan._files import remove_partial_files, unwinding_on_signals
from fastchan._text import printable
from fastchan.cli import check, compare, demo, diagnose, info, link, locate, query, recognize, route, synth, train, view
from fastchan.cli import map as map_command
from fastchan.cli import plan as plan_command

_INTERRUPTED = 130  # Typer's status after Ctrl-C

app = typer.Typer(
    help="Channel maps, fading synthesis, channel-type recognition and link adaptation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_FOR_MAPS = demo, map_command, check, diagnose, locate, plan_command, compare, query, route, view
for _module in (*_FOR_MAPS, synth, train, recognize, link, info):
    app.command(_module.__name__.rpartition(".")[2])(_module.run)


def _run() -> None:
    try:
        app(prog_name="fastchan")
    except (Exception, SystemExit) as error:
        if getattr(error, "code", None) != _INTERRUPTED:
            raise
        remove_partial_files()
        sys.stdout.flush()
        os._exit(_INTERRUPTED)  # Python would wait for the writers' threads
    except BaseException:
        remove_partial_files()
        raise


def main() -> None:
    # Collecting the libraries' objects while they load, and again on exit, takes a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(message)}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale has no "²", and ids may hold anything
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding_on_signals():
            _run()
    except (ValueError, OSError, ImportError, RuntimeError, MemoryError) as error:
        if os.environ.get("FASTCHAN_TRACEBACK"):
            raise
        sys.exit(f"error: {printable(str(error) or type(error).__name__)}")
