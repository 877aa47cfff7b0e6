"""Every public name says what each of its arguments is, and its examples give what they show."""

import doctest
import importlib
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import fastchan
from fastchan import cli

LISTING = runpy.run_path(Path(__file__).parents[1] / "docs/public.py")
PACKAGES = {name: importlib.import_module(f"fastchan.{name}") for name in ("maps", "phy", "wct", "link", "distributed")}
PUBLIC = {f"{short}.{name}": getattr(own, name) for short, own in PACKAGES.items() for name in own.__all__}
PUBLIC = {name: own for name, own in PUBLIC.items() if callable(own)} | {"set_num_threads": fastchan.set_num_threads}
# Their constructors are fastchan's own business; the docstrings say what makes them.
MADE_ELSEWHERE = {"phy.Flag", "link.Grant", "maps.ChannelDatabase", "maps.Comparison", "maps.Coverage", "maps.Layer"}
MADE_ELSEWHERE |= {"maps.Ranking"}
MADE_ELSEWHERE |= {"maps.Diagnosis"}
MADE_ELSEWHERE |= {"maps.Route"}
MADE_ELSEWHERE |= {"maps.Plan", "maps.PlanChange"}


def methods_of(kind):
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        is_ours = getattr(method, "__module__", None) and method.__module__.startswith("fastchan")
        if is_ours and method.__doc__ and name[0] != "_":
            yield method


def unexplained(function):
    text = inspect.getdoc(function)
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
    return [name for name in names if not re.search(rf"(?m)^ +\**{name}:|`{name}`", text)]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    own = PUBLIC[name]
    assert own.__doc__
    assert name in MADE_ELSEWHERE or unexplained(own) == []
    if inspect.isclass(own):
        assert {method.__name__: missing for method in methods_of(own) if (missing := unexplained(method))} == {}
    elif inspect.signature(own).return_annotation not in (None, "None"):
        assert re.search("Returns:|Yields:", own.__doc__)


@pytest.mark.parametrize("name", [name for name, own in PUBLIC.items() if ">>>" in (own.__doc__ or "")])
def test_the_examples_give_what_they_show(name):
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"np": np, "pd": pd, **PACKAGES}, name, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_the_site_lists_every_public_name():
    for short, package in PACKAGES.items():
        assert sorted(LISTING["public_names"](f"fastchan.{short}")) == sorted(package.__all__)


def test_every_option_has_help():
    commands = get_command(cli.app).commands
    assert [(name, own.name) for name, command in commands.items() for own in command.params if not own.help] == []
