"""A test of the tester: damage the built-in rules in small ways, and count what `verify` refutes.

    python benchmarks/mutants.py [RULES]... [--sample N] [--seed N] [--examples N] [--jobs N]
        [--prove]

A mutant that passes is a survivor. Many are still sound rules, as when a type that was narrower
than it had to be is widened. mutants_equivalent.toml gives the reason for each of those, and every
other survivor counts as missed. With --prove the prover is tested too: it must prove no mutant that
`verify` refutes, unless it is wrong by rounding alone.
"""

from __future__ import annotations

import itertools
import random
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import click
from lark import Lark, Token, Tree

from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.loader import Loader
from rewrite_dsl.loading.ruleset import RuleSet, _loader, load_rules
from rewrite_dsl.proof.proving import prove
from rewrite_dsl.verification.pool import EXAMPLES, TrialJob, run, verify
from rewrite_dsl.verification.verdict import Verdict

GRAMMAR = Path(__file__).parents[1] / "grammar" / "rules.lark"
EQUIVALENT = Path(__file__).with_name("mutants_equivalent.toml")
WIDER_TYPES = {"float32": "", "floating": "", "int64": "", "integer": "", "scalar": "const"}
WEAKER_TESTS = {"==": ">=", "<": "<=", ">": ">=", "!=": ">="}

Edit = tuple[str, int, int, str]  # the kind of mutation, a span of the file, and its new text


@dataclass(frozen=True)
class Mutant:
    rule: Rule
    kind: str
    edit: tuple[int, int, str]  # a span of its file, and the new text
    others: list[tuple[int, int, str]]  # edits that take the file's other rules out
    change: str  # names the mutant within its rule


def span(item: Tree | Token) -> tuple[int, int]:
    place = item if isinstance(item, Token) else item.meta
    return place.start_pos, place.end_pos


def edits(rule: Tree, text: str) -> Iterator[Edit]:
    for declared in rule.find_data("type"):
        yield from widenings(declared, text)
    for clause in rule.children[-1].children:
        if clause.data == "where":
            yield "drop a condition", *span(clause), ""
        for part in clause.iter_subtrees_topdown():
            yield from changes(part, text, in_condition=clause.data == "where")


def widenings(declared: Tree, text: str) -> Iterator[Edit]:
    start, end = span(declared)
    colon = text.rindex(":", 0, start)
    for part in declared.children:
        alone = (colon, end) if len(declared.children) == 1 else span(part)
        if isinstance(part, Tree):
            yield "widen a shape", *alone, ""
            for size in part.children:
                if size.data != "ellipsis" and text[slice(*span(size))] != "_":
                    yield "widen a shape", *span(size), "..." if size.data == "named_run" else "_"
        elif part in WIDER_TYPES:
            yield "widen a type", *(span(part) if WIDER_TYPES[part] else alone), WIDER_TYPES[part]


def changes(part: Tree, text: str, *, in_condition: bool) -> Iterator[Edit]:
    def source(item: Tree | Token) -> str:
        return text[slice(*span(item))]

    def swapped(left: Tree, right: Tree) -> Edit:
        between = text[span(left)[1] : span(right)[0]]
        return (
            "swap operands",
            span(left)[0],
            span(right)[1],
            source(right) + between + source(left),
        )

    if part.data == "number":
        old = source(part)
        yield (
            "change a constant",
            *span(part),
            str(int(old) + 1 if old.isdigit() else float(old) * 1.1),
        )
    elif part.data == "comparator" and source(part) in WEAKER_TESTS:
        yield "weaken a comparison", *span(part), WEAKER_TESTS[source(part)]
    elif part.data == "binary":
        left, operator, right = part.children
        if operator == "and" or (not in_condition and operator in ("+", "-", "*", "/")):
            kind = "drop a condition" if operator == "and" else "drop a term"
            yield from ((kind, *span(part), source(kept)) for kept in (left, right))
        if operator in ("-", "/"):
            yield swapped(left, right)
    elif part.data == "call" and not in_condition:
        arguments = part.children[1:]
        named = [a for a in arguments if a.data in ("keyword", "spread_keywords")]
        for argument in named:
            comma = text.rfind(",", span(part)[0], span(argument)[0])
            if comma >= 0:
                yield "drop an attribute", comma, span(argument)[1], ""
        if len(arguments) - len(named) > 1:
            yield swapped(*arguments[:2])


def mutants(rules: RuleSet) -> Iterator[Mutant]:
    parser = Lark(
        GRAMMAR.read_text(), parser="lalr", propagate_positions=True, maybe_placeholders=False
    )
    for source in dict.fromkeys(rule.position.source for rule in rules):
        text = source.text
        trees = {str(tree.children[0]): tree for tree in parser.parse(text).find_data("rule")}
        for rule in (rule for rule in rules if rule.position.source == source):
            seen: Counter[str] = Counter()
            others = [(*span(t), "") for name, t in trees.items() if name != rule.declared_name]
            for kind, start, end, new in dict.fromkeys(edits(trees[rule.declared_name], text)):
                if new == text[start:end]:
                    continue
                before = text[max(0, start - 13) : start].rpartition("\n")[2].lstrip()
                change = " ".join(f"{before}<<{text[start:end]} => {new}>>".split())
                seen[change] += 1
                change += f" #{seen[change]}" if seen[change] > 1 else ""
                yield Mutant(rule, kind, (start, end, new), others, change)


class MutantLoader(Loader):
    """Checks what files import only once, and of a mutant's file only its own rule."""

    def rule_of(self, mutant: Mutant) -> Rule | None:
        """None if it is malformed."""
        source, (start, end, new) = mutant.rule.position.source, mutant.edit
        text = source.text
        for first, last, put in sorted([(start, end, new), *mutant.others], reverse=True):
            text = text[:first] + put + text[last:]
        self._faults = []
        rules = self.load(replace(source, text=text)).rules
        return None if self._faults else next(r for r in rules if r.name == mutant.rule.name)


def test_prover(chosen: Iterable[tuple[Rule, Mutant]], examples: int, seed: int) -> bool:
    """Whether a mutant that `verify` refutes is proved. One that never fires is soon given up."""

    def lost(rule: Rule, reason: str) -> Verdict:
        return Verdict(rule.name, "untested", str(rule.position), seed, reason)

    counts: Counter[str] = Counter()
    for number, (rule, mutant) in enumerate(chosen, 1):
        job = TrialJob(rule, timeout=60, examples=examples, seed=seed, most_tries=examples)
        (verdict,) = run("rewrite_dsl.verification.worker:verify_rule", [job], lost, 1, None)
        result, reason = "not refuted", ""
        if verdict.status == "refuted":
            (proof,) = prove(RuleSet((rule,)), jobs=1)
            result, reason = f"refuted, and {proof.status} by prove", verdict.reason * proof.proved
        counts[result] += 1
        print(f"{number:4} {result:30}", rule.name, mutant.change, reason, sep="  ", flush=True)
    print(dict(counts))
    return "refuted, and proved by prove" in counts


def loaded(ranked: list[Mutant]) -> Iterator[tuple[Rule, Mutant]]:
    """Those that are well formed. A family counts as one rule, by the first of its members."""
    seen, loader = set(), MutantLoader(_loader(None, {}).vocabulary)
    for mutant in ranked:
        written = mutant.rule.declared_name, mutant.change
        if written not in seen and (rule := loader.rule_of(mutant)):
            yield rule, mutant
        seen.add(written)


@click.command(help=__doc__)
@click.argument("sources", nargs=-1)
@click.option("--sample", type=int, help="Test only this many mutants, chosen at random.")
@click.option("--seed", default=1)
@click.option("--examples", default=EXAMPLES)
@click.option("--jobs", type=int)
@click.option("--skip-equivalent", is_flag=True, help="Do not run those listed as equivalent.")
@click.option("--prove", "proves", is_flag=True, help="Try to prove each mutant that is refuted.")
def main(
    sources: tuple[str, ...],
    sample: int | None,
    seed: int,
    examples: int,
    jobs: int | None,
    skip_equivalent: bool,
    proves: bool,
) -> None:
    rules = load_rules(*sources or ["default"])

    def rank(mutant: Mutant) -> list[float]:
        """By name, so that editing one rule hardly changes which of the others are sampled."""
        names = mutant.rule.declared_name, mutant.rule.name
        return [random.Random(f"{seed} {name} {mutant.change}").random() for name in names]

    ranked = sorted(mutants(rules), key=rank)
    sampled = itertools.islice(loaded(ranked), sample)
    if proves:
        raise SystemExit(test_prover(sampled, examples=examples, seed=seed))
    chosen = dict(sampled)
    reasons = tomllib.loads(EQUIVALENT.read_text())
    if skip_equivalent:
        chosen = {r: m for r, m in chosen.items() if m.change not in reasons.get(m.rule.name, {})}
    # Refuting the mutant of a rule that is wrong already would show nothing.
    parents = tuple(dict.fromkeys(mutant.rule for mutant in chosen.values()))
    for parent, verdict in zip(
        parents,
        verify(RuleSet(parents), examples=10, seed=seed, jobs=jobs, shrink=False),
        strict=True,
    ):
        if not verdict.passed:
            print("left out:", verdict.summary)
            chosen = {rule: mutant for rule, mutant in chosen.items() if mutant.rule is not parent}
    counts: dict[str, Counter[str]] = {}
    # Mutants of one rule share its name, and each needs its own to be told apart.
    named = {str(i): mutant for i, mutant in enumerate(chosen.values())}

    def record(verdict: Verdict) -> None:
        mutant = named[verdict.rule]
        reason = reasons.get(mutant.rule.name, {}).get(mutant.change)
        result = verdict.status if not verdict.passed else "equivalent" if reason else "missed"
        counts.setdefault(mutant.kind, Counter())[result] += 1
        if result != "refuted":
            print(
                f"{result:10}", mutant.rule.name, mutant.change, reason or verdict.reason, sep="  "
            )
        elif reason:
            print(f"listed as equivalent, but refuted: {mutant.rule.name}  {mutant.change}")

    renamed = RuleSet(tuple(replace(rule, name=str(i)) for i, rule in enumerate(chosen)))
    verify(renamed, examples=examples, seed=seed, jobs=jobs, shrink=False, progress=record)
    counts["all"] = total = sum(counts.values(), Counter())
    columns = ("refuted", "untested", "equivalent", "missed")
    print(f"\n{len(chosen)} of {len(ranked)} mutants of {len(rules)} rules\n")
    print(f"{'':20}" + "".join(f"{column:>12}" for column in columns))
    for kind, count in counts.items():
        print(f"{kind:20}" + "".join(f"{count[column]:12}" for column in columns))
    # A mutant that never fires changes no model, so there is nothing to refute. It exits 1 too.
    share = total["refuted"] / max(1, total["refuted"] + total["missed"])
    print(f"\nRefuted {share:.1%} of the mutants that fire and are not equivalent.")
    raise SystemExit(share < 0.95)


if __name__ == "__main__":
    main()
