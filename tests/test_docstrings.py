"""Every public name documents its arguments, and has an example that runs as a user would type it."""

import doctest
import inspect
import re
from functools import cached_property

import numpy as np
import pytest
import torch

from spinloom import nqs, xy
from spinloom.nqs import convolutional
from spinloom.xy import native

PUBLIC = {
    f"{module.__name__.removeprefix('spinloom.')}.{name}": getattr(module, name)
    for module in (nqs, xy)
    for name in module.__all__
}
PUBLIC |= {f"xy.native.{name}": getattr(native, name) for name in native.__all__ if name != "Layer"}
PUBLIC |= {f"nqs.convolutional.{name}": getattr(convolutional, name) for name in ("Convolutional", "first_layer")}
IMPORTED = {"np": np, "torch": torch, "nqs": nqs, "xy": xy, "native": native, "convolutional": convolutional}
SHARED_BY_RESULTS = {"doubts", "summary", "table"}  # Described once, in docs/api.md.


def members(public):
    """The public methods and properties that a class defines itself."""
    names = vars(public) if inspect.isclass(public) else ()
    return {
        name: getattr(public, name)
        for name in names
        if not name.startswith("_")
        and name not in SHARED_BY_RESULTS
        and (inspect.isroutine(getattr(public, name)) or isinstance(getattr(public, name), property))
    }


def arguments(function):
    return [name for name in inspect.signature(function).parameters if name != "self" and not name.startswith("_")]


def listed(function):
    """The names under Args or Attributes."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?)+)", inspect.getdoc(function), re.MULTILINE)
    return re.findall(r"^    (\w+): \S", "".join(sections), re.MULTILINE)


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_documented(name):
    public = PUBLIC[name]
    assert sorted(listed(public)) == sorted(arguments(public))
    missing = []
    for member_name, member in members(public).items():
        if not inspect.getdoc(member):
            missing.append(member_name)
        elif member.__doc__ and not isinstance(member, property | cached_property):
            named = [*listed(member), *re.findall(r"`(\w+)", member.__doc__)]
            missing += [f"{member_name}({argument})" for argument in arguments(member) if argument not in named]
    assert not missing


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = PUBLIC[name]
    assert ">>>" in public.__doc__
    report = []
    for part in [public, *members(public).values()]:
        example = doctest.DocTestParser().get_doctest(part.__doc__ or "", IMPORTED, name, None, 0)
        doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not report, "".join(report)
