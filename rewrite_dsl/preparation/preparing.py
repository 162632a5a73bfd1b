"""The changes to a model's inputs and outputs that a caller can ask for before a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.graph.write import drop_inputs_with_defaults
from rewrite_dsl.preparation.cutting import cut
from rewrite_dsl.preparation.fixing import Fix, fix_inputs
from rewrite_dsl.preparation.values import Values, give_values

OPTIONS = ("freeze_defaults", "fix", "values", "starts", "ends")


def prepare(
    stored: StoredModel,
    analyse: Callable[[StoredModel], Analysis],
    *,
    freeze_defaults: bool = False,
    fix: Fix | None = None,
    values: Values | None = None,
    starts: str | Iterable[str] = (),
    ends: str | Iterable[str] = (),
) -> None:
    if fix is not None and not isinstance(fix, Mapping):
        raise UsageError(f"fix maps names to sizes, as in {{'batch': 1}}, and is not {fix!r}")
    if values is not None and not isinstance(values, Mapping):
        raise UsageError(
            f"values maps inputs to values, as in {{'rate': 8}}, and is not {values!r}"
        )
    starts, ends = ([names] if isinstance(names, str) else list(names) for names in (starts, ends))
    if freeze_defaults:
        drop_inputs_with_defaults(stored.proto)
    if early_values := {name: item for name, item in (values or {}).items() if name not in starts}:
        give_values(stored, early_values)
    # The old inputs come first, so that their sizes reach the new ones.
    new = set(starts).difference(info.name for info in stored.proto.graph.input)
    late = {k: v for k, v in (fix or {}).items() if {k, str(k).rpartition("[")[0]} & new}
    if early := {name: size for name, size in (fix or {}).items() if name not in late}:
        fix_inputs(stored, early, analyse)
    if starts or ends:
        cut(analyse(stored), starts, ends)
    if late:
        fix_inputs(stored, late, analyse)
    if late_values := {name: item for name, item in (values or {}).items() if name in starts}:
        give_values(stored, late_values)
