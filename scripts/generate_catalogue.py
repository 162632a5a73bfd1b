"""Write docs/rules.md from the built-in rules and their comments. `--check` only compares."""

from __future__ import annotations

import itertools
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from rewrite_dsl.authoring.reach import as_declared, targets_of, title  # noqa: E402
from rewrite_dsl.language.checked import Rule  # noqa: E402
from rewrite_dsl.language.rule_files import builtin_name, builtin_sets, group_of  # noqa: E402
from rewrite_dsl.loading.ruleset import PASSES, load_rules  # noqa: E402
from rewrite_dsl.resources import RULES_FOLDER  # noqa: E402

PAGE = ROOT / "docs/rules.md"
INTRODUCTION = """\
# Built-in rules

The set `default` runs unless `--rules` names something else. To add another set, name both:
`--rules default --rules SET`. `--disable` takes the name of a rule, a file, a group or a pass, as
in `--disable GroupNorm`, `--disable group_norm` or `--disable norms`.

- *Targets* says for which `--target`, and from which opset, the rule can fire. The runtime must
  also have a kernel for the types. A *lowering* fires only on what the [target](targets.md) lacks.
- *Proved* marks the rules of `default` and `fast` that have [a proof](prove.md). The others of
  `default` are [listed at the end](#rules-without-a-proof).
- *Comment* says why the rule is right. The linked file has its pattern.

A rule over a family is followed by its members, so `Between` (Relu, Tanh) fires as `BetweenRelu`
and as `BetweenTanh`. `scripts/generate_catalogue.py` writes this page from the rules' comments."""
PROOFS = tomllib.loads((ROOT / "scripts/unproved.toml").read_text("utf-8"))
UNPROVED = PROOFS["group"]


def cell(comment: str) -> str:
    """One line of a table. Outside code, `*` and the like are arithmetic and not markup."""
    parts = " ".join(comment.split()).split("`")
    parts[::2] = [re.sub(r"([*_<\[])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts).replace("|", "\\|")


def file_of(rule: Rule) -> Path:
    assert rule.position.source.path
    return rule.position.source.path


def table(rules: list[Rule], *, with_proofs: bool) -> Iterator[str]:
    unproved = {rule for item in UNPROVED for rule in item["rules"]}
    yield "\n| Rule | Targets | Proved | Comment |\n|---|---|---|---|"
    for members in as_declared(rules):
        rule, _, family = title(members).partition(" ")
        names = f"`{rule}` {family}".rstrip()
        is_proved = rule not in unproved if with_proofs else rule in PROOFS["proved_in_fast"]
        mark = "yes" * is_proved
        yield f"| {names} | {targets_of(members)} | {mark} | {cell(members[0].doc)} |"


def lines() -> Iterator[str]:
    yield INTRODUCTION
    for name in sorted(builtin_sets(), key=lambda name: name != "default"):
        rules = load_rules(name)
        yield f"\n## The set `{name}`"
        if rules.passes:
            yield "\n### Engine passes\n\n| Pass | What it does |\n|---|---|"
            yield from (f"| `{item}` | {cell(PASSES[item])} |" for item in rules.passes)
        by_file = {path: list(found) for path, found in itertools.groupby(rules, file_of)}
        for group, files in itertools.groupby(sorted(by_file), group_of):
            if group:
                yield f"\n### The group `{group.rpartition('/')[2]}`"
            for path in files:
                link = f"../rules/{path.relative_to(RULES_FOLDER).as_posix()}"
                yield f"\n{'####' if group else '###'} [{builtin_name(path)}]({link})"
                yield from table(by_file[path], with_proofs=name == "default")
    written = len(as_declared(load_rules("default")))
    proved = written - sum(len(item["rules"]) for item in UNPROVED)
    yield f"\n## Rules without a proof\n\nOf the {written} rules of `default`, {proved} are proved."
    yield "A rule over a family counts once.\n\n| Rules | Why |\n|---|---|"
    for item in UNPROVED:
        yield f"| {', '.join(f'`{rule}`' for rule in item['rules'])} | {item['reason']} |"


def main() -> None:
    text = "\n".join(lines()) + "\n"
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(text, encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != text:
        sys.exit("docs/rules.md is out of date; run scripts/generate_catalogue.py")


if __name__ == "__main__":
    main()
