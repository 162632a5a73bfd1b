"""Proves each rule that the catalogue calls proved."""

import sys
import tomllib
from pathlib import Path

import rewrite_dsl

groups = tomllib.loads((Path(__file__).parents[1] / "scripts/unproved.toml").read_text())["group"]
rules = rewrite_dsl.load_rules("default")
claimed = rules.without(*(name for group in groups for name in group["rules"]))
lost = [proof for proof in rewrite_dsl.prove(claimed) if not proof.proved]
print(*lost, f"{len(claimed) - len(lost)} of {len(rules)} rules are proved.", sep="\n")
sys.exit(bool(lost) or len(claimed) < 0.9 * len(rules))
