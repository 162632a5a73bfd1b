"""A program that follows the manual of a release keeps working."""

import inspect
import pkgutil
import tomllib
from pathlib import Path

import click
import pytest

import rewrite_dsl
from rewrite_dsl.cli import command

SHOWN = tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))


def parameters(name):
    """Those by position, and all, each spelled as in names.toml."""
    found = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    text = {p: p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in found}
    return [text[p] for p in found if p.kind is p.POSITIONAL_OR_KEYWORD], set(text.values())


def test_no_name_is_lost():
    for name, members in SHOWN["members"].items():
        owner = pkgutil.resolve_name(name)
        fields = getattr(owner, "__dataclass_fields__", ())
        assert [m for m in members.split() if m not in fields and not hasattr(owner, m)] == [], name


def test_no_flag_is_lost():
    for name, flags in SHOWN["flags"].items():
        options = command.get_command(click.Context(command), name).params
        assert set(flags.split()) <= {flag for option in options for flag in option.opts}, name


def test_every_call_is_still_accepted():
    for name, text in SHOWN["positional"].items():
        shown, now = text.split(), parameters(name)[0]
        assert now[: len(shown)] == shown and all("=" in added for added in now[len(shown) :]), name
    for name, text in SHOWN["keywords"].items():
        assert set(text.split()) <= parameters(name)[1], name


@pytest.mark.parametrize("name", ["default", "approximate", "packed"])
def test_the_sets_keep_their_names(name):
    assert len(rewrite_dsl.load_rules(name))


@pytest.mark.parametrize("path", ["default/norm.rules", "default/gelu.rules"])
def test_the_files_that_the_manual_names_keep_their_paths(path):
    assert len(rewrite_dsl.load_rules("default").only(path))
