"""`explain`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.errors import EndlessRulesError, UnsupportedError, UsageError
from rewrite_dsl.text import plural

if TYPE_CHECKING:
    from rewrite_dsl.authoring.explain.explanation import Explanation
    from rewrite_dsl.language.checked import Rule
    from rewrite_dsl.loading.ruleset import RuleSet


@click.command("explain")
@click.argument("model")
@click.option(
    "--rule",
    "name",
    required=True,
    metavar="RULE",
    help="The name of a loaded rule, or a file, which is then loaded too.",
)
@options.run
@options.dims
@options.inputs
@options.trust_shapes
@options.assume_finite
@click.option("--node", metavar="NAME", help="Only what involves this node, or this value's node.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Show N kinds of miss. Default: those about as near as the nearest.",
)
def command(
    model: str,
    name: str,
    sources: Sequence[str],
    disable: Sequence[str],
    functions: options.Functions,
    changed: options.Settings,
    node: str | None,
    limit: int | None,
    **settings: Any,
) -> None:
    """Say where a rule matches, and why it does not elsewhere.

    The rules run as in `optimize` with the same options, and nothing is written.

    \b
    Example:
      rewrite-dsl explain model.onnx --rule LayerNorm
      rewrite-dsl explain model.onnx --rule MyRule --rules my.rules --rules default
    """
    from rewrite_dsl.authoring.explain.explanation import Outcome, explain, most_telling
    from rewrite_dsl.engine.api import expected_sizes

    settings["dims"] = expected_sizes(settings["dims"], settings.pop("inputs"))
    rules, watched = _choose(name, sources, disable, functions, changed)
    with terminal.progress("Explaining", None) as advance:
        explanations = explain(model, rules, watched, node=node, progress=advance, **settings)
        idle = [
            e.rule for e in explanations if all(f.outcome is Outcome.MISSED for f in e.findings)
        ]
        helped = [] if node else _helped_by_default(model, rules, idle, disable, settings)
    gap = ""
    for _, group in itertools.groupby(explanations, lambda item: item.rule.position):
        members = list(group)
        telling = most_telling(members)
        shown = [item for item in members if item in telling or item.rule in helped]
        for explanation in shown:
            terminal.show(gap + explanation.headline(node), bold=True)
            _show(explanation, limit, is_helped=explanation.rule in helped)
            gap = "\n"
        if others := len(members) - len(shown):
            family = members[0].rule.declared_name
            terminal.show(f"\nNo nearer: {plural(others, 'other member')} of {family}.")


def _show(explanation: Explanation, limit: int | None, *, is_helped: bool) -> None:
    if is_helped:
        terminal.show("It does match once the built-in rules tidy up: add `--rules default`.")
    for note in explanation.notes:
        terminal.show(note)
    shown = explanation.near(limit)
    for finding in shown:
        terminal.show("\n" + "\n".join(map(terminal.safe, finding.lines(explanation.rule))))
    if hidden := len(explanation.findings) - len(shown):
        terminal.say(f"\n{plural(hidden, 'distant kind')} of miss left out; see --limit.")


def _choose(
    name: str,
    sources: Sequence[str],
    disable: Sequence[str],
    functions: options.Functions,
    changed: options.Settings,
) -> tuple[RuleSet, Sequence[Rule]]:
    """The rules to run, and those among them to explain."""
    from rewrite_dsl.diagnostics import suggestion
    from rewrite_dsl.language.rule_files import builtin_sets
    from rewrite_dsl.loading.ruleset import PASSES, load_rules

    def called(rules: RuleSet) -> Sequence[Rule]:
        try:
            return [r for r in rules if name in (r.name, r.declared_name)] or rules.only(name).rules
        except UsageError:
            return ()

    is_file = os.path.isfile(name) and name.endswith(".rules")
    sources = sources or ([name] if is_file else ["default"])
    if is_file and not called(load_rules(*sources, functions=functions)):
        sources = [name, *sources]
    loaded = load_rules(*sources, functions=functions, settings=changed)
    rules = loaded.without(*disable)
    if watched := called(rules):
        return rules, watched
    if called(loaded):
        raise UsageError(f"--disable leaves out `{name}`, so there is nothing to explain")
    if is_file:
        raise UsageError(f"{name}: there is no rule in this file")
    if name in PASSES:
        raise UsageError(f"`{name}` is an engine pass, with no pattern; --report lists its edits")
    for other in builtin_sets():
        if other not in sources and called(load_rules(other)):
            flags = " ".join(f"--rules {source}" for source in (*sources, other))
            raise UsageError(f"`{name}` is in the set `{other}`, which is not loaded; use {flags}")
    if name.endswith(".rules"):
        raise UsageError(f"{name}: no such file")
    hint = suggestion(name, [rule.name for rule in loaded]) or "."
    raise UsageError(
        f"no rule in {', '.join(sources)} is called `{name}`{hint} "
        "If it is your own, load its file with --rules FILE."
    )


def _helped_by_default(
    model: str,
    rules: RuleSet,
    idle: Sequence[Rule],
    disable: Sequence[str],
    settings: dict[str, Any],
) -> list[Rule]:
    """Which of `idle` would match beside the set `default`, if that was not loaded."""
    from rewrite_dsl.engine import optimize
    from rewrite_dsl.loading.ruleset import load_rules

    if not idle or rules.passes or disable:
        return []
    try:
        report = optimize(model, rules + load_rules("default"), **settings).report
    except EndlessRulesError:
        return []
    except UnsupportedError as error:
        report = error.report
    matched = {(item.source, item.rule) for item in report.rewrites}
    matched |= {(item.source, item.rule) for item in report.declined}
    return [rule for rule in idle if (rule.position, rule.name) in matched]
