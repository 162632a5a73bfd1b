"""benchmarks/peer_passes.csv answers for every pass of the peers, with rules that exist."""

import csv
import fnmatch
import re

import pytest

import rewrite_dsl
from tests.support import ROOT


def table(title):
    rows = csv.DictReader((ROOT / "benchmarks/peer_passes.csv").read_text("utf-8").splitlines())
    return {row["pass"]: row["here"] for row in rows if row["tool"] == title}


@pytest.mark.parametrize("title", ["onnxoptimizer", "onnxscript"])
def test_the_rules_that_it_names_exist(title):
    rules = rewrite_dsl.load_rules("default", "packed")
    known = [*(rule.name for rule in rules), *rules.passes]
    named = re.findall(r"`([A-Z][a-z][\w*]+)`", " ".join(table(title).values()))
    assert named
    assert [name for name in named if not fnmatch.filter(known, name)] == []


@pytest.mark.slow
def test_it_lists_every_pass_of_onnxoptimizer():
    peer = pytest.importorskip("onnxoptimizer")
    assert set(table("onnxoptimizer")) == set(peer.get_available_passes())


@pytest.mark.slow
def test_it_lists_every_common_rule_of_onnxscript():
    peer = pytest.importorskip("onnxscript.rewriter.rules.common")
    assert set(table("onnxscript")) == set(peer.__all__)
