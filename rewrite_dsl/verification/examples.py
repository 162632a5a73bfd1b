"""Models that a rule rewrites, with inputs, for other people's property tests."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx
from hypothesis import reject
from hypothesis import strategies as st

from rewrite_dsl.engine import optimize
from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.operators import targets
from rewrite_dsl.runtime import sessions
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.assumed import Assumed
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.generate.destinations import trial_target
from rewrite_dsl.verification.generate.solver import Experience
from rewrite_dsl.verification.generate.spelling import Impossible
from rewrite_dsl.verification.generate.strategy import Solved
from rewrite_dsl.verification.generate.values import Array
from rewrite_dsl.verification.meanings import written_out
from rewrite_dsl.verification.steering import Steering

_GRAPHS_TO_TRY = 3  # before an example is rejected, which Hypothesis allows only so often


@dataclass(frozen=True, repr=False)
class Example:
    """A model that the rule rewrites for `target`, and inputs on which onnxruntime runs it.

    `target` is a name, unless the rule fires only in a trial: `optimize` takes either.
    """

    model: onnx.ModelProto
    inputs: dict[str, Array]
    target: str | Target

    def __repr__(self) -> str:
        text = onnx.printer.to_text(self.model)
        name = self.target if isinstance(self.target, str) else self.target.name
        return f"<Example for target {name}:\n{text}\ninputs: {self.inputs}>"


def models(rule: Rule | RuleSet) -> st.SearchStrategy[Example]:
    """A Hypothesis strategy of the models that `verify` draws for a rule, or for any of a set."""
    rules = (rule,) if isinstance(rule, Rule) else rule.rules if isinstance(rule, RuleSet) else ()
    if not rules:
        raise UsageError(f"models takes a rule, or what load_rules gives, not {rule!r}")
    return st.sampled_from(rules).flatmap(_examples)


@st.composite
def _examples(draw: st.DrawFn, rule: Rule) -> Example:
    for _ in range(_GRAPHS_TO_TRY):
        with contextlib.suppress(Impossible), np.errstate(all="ignore"):
            solved = Solved(draw, rule, None, Experience())
            for plain in (False, True):
                case = solved.case(plain=plain)
                target = _firing_target(rule, case)
                if target and (feeds := _running_feeds(rule, case)):
                    return Example(case.model, draw(st.sampled_from(feeds)), target)
    return reject()


def _firing_target(rule: Rule, case: Specimen) -> str | Target | None:
    if sessions.invalidity(case.model):
        return None
    for target in (case.target, trial_target(case.target, rule.declarations)):
        if optimize(case.model, RuleSet((rule,)), target=target, max_rewrites=1).report.rewrites:
            return target
    return None


def _running_feeds(rule: Rule, case: Specimen) -> list[dict[str, Array]]:
    # This is the caller's process, and some vendor's kernels crash on an empty tensor.
    may_crash = any(node.domain == targets.VENDOR for node in case.model.graph.node)
    feeds = [
        feed
        for feed in case.feeds
        if not may_crash or all(a.size for a in (*feed.values(), *case.constants.values()))
    ]
    rules, target = RuleSet((rule,)), trial_target(case.target, rule.declarations)

    def load(model: onnx.ModelProto) -> sessions.Runner:
        return sessions.load(written_out(model, rules))

    running = []
    with contextlib.suppress(sessions.RunFailure):
        run = load(case.model)
        if rule.assumptions:
            assumed = Assumed(case.model, rules, target, load)
            feeds = Steering(assumed, case.fixed).feeds(feeds)
        for feed in feeds:
            with contextlib.suppress(sessions.RunFailure):
                run(feed)
                running.append(feed)
    return running
