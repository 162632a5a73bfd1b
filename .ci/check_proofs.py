"""Proves each rule that the catalogue calls proved."""

import sys
import tomllib
from pathlib import Path

import rewrite_dsl
from rewrite_dsl.authoring.reach import as_declared

LEAST_SHARE = 0.9  # of the rules as written, so that those without a proof cannot grow unseen

listed = tomllib.loads((Path(__file__).parents[1] / "scripts/unproved.toml").read_text())
groups = listed["group"]
rules = rewrite_dsl.load_rules("default")
claimed = rules.without(*(name for group in groups for name in group["rules"]))
lost = {proof.rule: proof for proof in rewrite_dsl.prove(claimed) if not proof.proved}
proved = sum(all(rule.name not in lost for rule in members) for members in as_declared(claimed))
written = len(as_declared(rules))
print(*lost.values(), f"{proved} of {written} rules are proved.", sep="\n")
print(f"By the members of families, that is {len(claimed) - len(lost)} of {len(rules)}.")
fast = rewrite_dsl.prove(rewrite_dsl.load_rules("fast").only(*listed["proved_in_fast"]))
lost_in_fast = [str(proof) for proof in fast if not proof.proved]
print(*lost_in_fast, sep="\n")
sys.exit(bool(lost or lost_in_fast) or proved < LEAST_SHARE * written)
