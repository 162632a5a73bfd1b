"""Whether `optimize` keeps a network's answers. It runs in a worker, since a fault may kill it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnx

import rewrite_dsl
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.runtime import sessions, worker
from rewrite_dsl.runtime.sessions import RunFailure
from tests.networks import causes
from tests.networks.shaking import nameless, shaken

_MOST_REWRITES = 1500  # the largest networks take a tenth of this
_PATIENCE = 120  # seconds
_STRETCHING = ("Attention", "MultiHeadAttention", "RotaryEmbedding")
_REFUSING = (*_STRETCHING, "AveragePool", "MaxPool", "SkipLayerNormalization")
_REFUSING += ("GroupNormalization", "LayerNormalization", "RMSNormalization")


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str
    options: dict
    feed: int = 0
    optimised: bool = False  # whether it takes onnxruntime's own optimiser to show it


class Judge:
    """Keeps a worker, and gets another when that dies."""

    def __init__(self):
        self._worker = None
        self.excused = Counter()  # for each excuse, the networks that needed it

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._worker:
            self._worker.close()

    def fault(self, trial):
        deadly = set()  # where the original kills the process: a feed, and whether it is optimised
        suspect = None  # where the result did, so that the original is tried there first
        while True:
            self._worker = self._worker or worker.Worker()
            diary = self._worker.folder / "diary"
            try:
                fault, excuses = self._worker.call(
                    f"{__name__}:_hear", trial, deadly, suspect, diary
                )
                self.excused.update(excuses)
                return fault
            except worker.Died as death:
                assert not death.how.endswith("status 1)"), f"the judge fails: {death.last_words}"
                whose, choice, feed, optimised = diary.read_text().split()
                self._worker.close()
                self._worker = None
                run = int(feed), optimised == "True"
                if whose == "original" and run not in deadly:
                    deadly.add(run)
                elif run[1] and run != suspect:
                    suspect = run
                else:
                    return Fault("crash", death.how, trial.options[int(choice)], *run)


@cache
def _rules(text):
    return rewrite_dsl.parse_rules(text) if text else rewrite_dsl.load_rules("default")


def _hear(trial, deadly, suspect, diary):
    worker.end_after(_PATIENCE)
    with Path(diary).open("wb", buffering=0) as file:
        hearing = _Hearing(trial, deadly, file)
        if suspect and suspect not in deadly:
            hearing.run(trial.model, *suspect)
        return next(hearing.faults(), None), hearing.excuses


class _Hearing:
    def __init__(self, trial, deadly, diary):
        self._trial, self._deadly, self._diary, self._choice = trial, deadly, diary, 0
        self._opened, self._shaken_runs = {}, {}
        self.excuses = set()
        self._excuse("the original crashes", deadly)
        feeds = [index for index in range(len(trial.feeds)) if (index, False) not in deadly]
        self._nameless = set()  # feeds that onnxruntime takes only without the sizes' names
        runs = {index: self.run(trial.model, index) for index in feeds}
        for index, run in runs.items():
            if _shares_a_buffer(run):
                self._nameless.add(index)
                runs[index] = self.run(trial.model, index)
        self._expected = {index: run for index, run in runs.items() if isinstance(run, list)}
        self._excuse("the original runs on no input", not self._expected)

    def faults(self):
        seen = [self._trial.model]
        for choice, options in enumerate(self._trial.options):
            self._choice = choice
            self._note("result", 0, False)
            model = _optimised(self._trial.model, options)
            if isinstance(model, Fault):
                yield model
            elif model not in seen:
                seen.append(model)
                for optimised in (False, True):
                    for index in self._expected:
                        if (index, optimised) in self._deadly:
                            continue
                        if fault := self._fault(model, options, index, optimised):
                            yield Fault(*fault, options, index, optimised)

    def _fault(self, model, options, index, optimised):
        feed, original = self._trial.feeds[index], self._trial.model
        outputs = self.run(model, index, optimised)
        if self._excuse(
            "float16 copies share a buffer", _shares_a_buffer(outputs) and self._is_half
        ):
            # onnxruntime computes on float32 copies of its own, whose sizes we cannot name apart.
            self._nameless.add(index)
            outputs = self.run(model, index, optimised)
        fault = self._difference(index, outputs)
        if not fault or self._may_refuse(_failed_kernel(model, outputs), options, index):
            return None
        has_it_too = optimised and self._difference(index, self.run(original, index, optimised))
        if self._excuse("the optimiser breaks the original too", has_it_too):
            return None
        self._note("original", index, False)
        is_off = causes.is_off_on_empties(original, feed)
        return None if self._excuse("the original is off on an empty tensor", is_off) else fault

    def _excuse(self, name, holds):
        if holds:
            self.excuses.add(name)
        return holds

    def _may_refuse(self, kernel, options, index):
        """Some kernels need not take what is empty by the inputs' shapes.

        With `opset` or `target`, a fused one need not stretch a 1 over a size of the same name.
        """
        model, feed = self._trial.model, self._trial.feeds[index]
        is_flagged = "opset" in options or "target" in options
        stretches = kernel in _STRETCHING and is_flagged and causes.stretches_a_one(model, feed)
        if self._excuse("a fused kernel refuses to stretch a 1", stretches):
            return True
        self._note("original", index, False)
        is_empty = kernel in _REFUSING and causes.is_empty_by_shapes(model, feed)
        return self._excuse("a kernel refuses an empty input", is_empty)

    def _difference(self, index, outputs):
        if isinstance(outputs, RunFailure):
            return "failure", str(outputs)
        for at, (old, new) in enumerate(zip(self._expected[index], outputs, strict=True)):
            name = self._trial.model.graph.output[at].name
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                return "shape", f"{name} is {new.dtype}{new.shape}, not {old.dtype}{old.shape}"
            if old.tobytes() == new.tobytes():
                continue
            gap = _gap(old, new)
            allowed = 8 * self._epsilon * max(1, _gap(old, np.zeros_like(old)))
            if gap > allowed and gap > (allowed := allowed + 4 * self._spread(index, at)):
                return "values", f"{name} is off by {gap:.3g}; rounding explains {allowed:.3g}"
        return None

    @cached_property
    def _is_half(self):
        kinds = {item.type.tensor_type.elem_type for item in self._trial.model.graph.input}
        kinds |= {item.type.tensor_type.elem_type for item in self._trial.model.graph.output}
        return onnx.TensorProto.FLOAT16 in kinds

    @property
    def _epsilon(self):
        return float(np.finfo("e" if self._is_half else "f").eps)

    @cached_property
    def _shaken(self):
        return sessions.open_session(shaken(self._trial.model, self._epsilon).SerializeToString())

    def _spread(self, index, at):
        if index not in self._shaken_runs:
            self._note("original", index, False)
            salts = np.random.default_rng(0).uniform(1e5, 2e5, 12)
            feeds = (self._trial.feeds[index] | {"salt": np.array(salt, "f")} for salt in salts)
            runs = self._shaken_runs[index] = []
            with suppress(RunFailure):  # then rounding explains nothing
                runs += (sessions.run_session(self._shaken, feed) for feed in feeds)
        gaps = (_gap(self._expected[index][at], run[at]) for run in self._shaken_runs[index])
        return max(gaps, default=0)

    def run(self, model, index, optimised=False):
        self._note("original" if model is self._trial.model else "result", index, optimised)
        key = id(model), optimised, index in self._nameless
        try:
            if key not in self._opened:
                data = (nameless(model) if index in self._nameless else model).SerializeToString()
                self._opened[key] = model, sessions.open_session(data, optimised=optimised)
            return sessions.run_session(self._opened[key][1], self._trial.feeds[index])
        except RunFailure as failure:
            return failure

    def _note(self, whose, index, optimised):
        self._diary.seek(0)
        self._diary.write(f"{whose} {self._choice} {index} {optimised}".ljust(32).encode())


def _optimised(model, options):
    rewrites = iter(range(_MOST_REWRITES))

    def count():
        if next(rewrites, None) is None:
            raise rewrite_dsl.EndlessRulesError(f"no end after {_MOST_REWRITES} rewrites")

    try:
        rules = _rules(options.get("rules"))
        result = rewrite_dsl.optimize(model, progress=count, **options | {"rules": rules})
        for loop in result.report.loops:
            return Fault("loop", loop.warning, options)
        onnx.checker.check_model(result.model)
    except rewrite_dsl.EndlessRulesError as error:
        return Fault("loop", str(error), options)
    except Exception as error:
        return Fault("error", f"{type(error).__name__}: {error}", options)
    return result.model


def _failed_kernel(model, outputs):
    """onnxruntime runs a GroupNormalization by its definition, and blames a nameless Reshape."""
    if not isinstance(outputs, RunFailure):
        return ""
    for node in all_nodes(model.graph.node):
        if node.op_type == "GroupNormalization" and not outputs.node:
            groups = onnx.helper.get_node_attr_value(node, "num_groups")
            if f"requested shape:{{0,{groups},-1}}" in str(outputs):
                return node.op_type
    return str(outputs).split()[0]


def _shares_a_buffer(outputs):
    return isinstance(outputs, RunFailure) and "attempting to re-use buffer" in str(outputs)


def _gap(old, new):
    """The largest difference where the original gives a number."""
    finite = np.isfinite(old)
    with np.errstate(invalid="ignore"):
        gaps = np.abs(old[finite].astype("d") - new[finite])
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
