"""The engine, with the caller's rules and options, on the whole model or on a window of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.engine import api
from rewrite_dsl.engine.result import Result
from rewrite_dsl.engine.scopes import enter_scopes
from rewrite_dsl.engine.timed_answers import Answers
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.preparation import preparing


class Runs:
    def __init__(
        self, model: api.ModelSource, phases: Sequence[RuleSet], options: dict[str, Any]
    ) -> None:
        self._model = model if isinstance(model, Result) else api.open_source(model)
        self._phases, self._options = phases, options

    def whole(self, answers: Answers | None) -> Result:
        """Without answers, the untuned result."""
        return api.run_phases(self._model, self._phases, answers, self._options)

    def part(self, window: StoredModel, answers: Answers, feed: Feed) -> Result:
        """The window's sizes were seen in a run, so their names are true."""
        own = (*preparing.OPTIONS, "veto", "max_rewrites")
        options = {name: item for name, item in self._options.items() if name not in own}
        options |= {
            "trust_shapes": True,
            "max_growth": None,
            "dims": {name: x.shape for name, x in feed.items()},
        }
        return api.run_phases(window, self._phases, answers, options)

    def analysis(self, result: Result) -> Analysis:
        analysis = api.analyse(api.open_source(result), None, self._phases[-1])
        for _ in enter_scopes(analysis, self._phases[-1]):
            pass
        return analysis
