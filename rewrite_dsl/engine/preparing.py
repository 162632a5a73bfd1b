"""The changes to a model's inputs and outputs that a caller can ask for before a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from rewrite_dsl.engine import lowering
from rewrite_dsl.engine.cutting import cut
from rewrite_dsl.engine.fixing import Fix, fix_inputs
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.graph.write import drop_inputs_with_defaults
from rewrite_dsl.matching.ruleset import RuleSet

OPTIONS = ("freeze_defaults", "fix", "starts", "ends")


def prepare(
    stored: StoredModel,
    rules: RuleSet,
    *,
    freeze_defaults: bool = False,
    fix: Fix | None = None,
    starts: str | Iterable[str] = (),
    ends: str | Iterable[str] = (),
    trust_shapes: bool = False,
) -> None:
    if fix is not None and not isinstance(fix, Mapping):
        raise UsageError(f"fix maps names to sizes, as in {{'batch': 1}}, and is not {fix!r}")
    starts, ends = ([names] if isinstance(names, str) else list(names) for names in (starts, ends))
    analyse = partial(lowering.analysis_of, rules=rules, trust_shapes=trust_shapes)
    if freeze_defaults:
        drop_inputs_with_defaults(stored.proto)
    # The old inputs come first, so that their sizes reach the new ones.
    new = set(starts).difference(info.name for info in stored.proto.graph.input)
    late = {k: v for k, v in (fix or {}).items() if {k, str(k).rpartition("[")[0]} & new}
    if early := {name: size for name, size in (fix or {}).items() if name not in late}:
        fix_inputs(stored, early, analyse)
    if starts or ends:
        cut(analyse(stored), starts, ends)
    if late:
        fix_inputs(stored, late, analyse)
