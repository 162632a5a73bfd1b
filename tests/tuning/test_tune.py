"""Tuning, with a clock that the tests control."""

import io
import json
from collections import Counter

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl import CheckError, ModelError, UsageError
from rewrite_dsl.cli import command
from rewrite_dsl.runtime.sessions import Crash
from rewrite_dsl.tuning import tune as tuning
from rewrite_dsl.tuning.clock import Entrant, race
from tests.support import model_of

SPELLINGS = """
rule AsMul(x: float32[_, _]) { match Neg(x) rewrite Mul(x, -1) when cheaper }
rule AsSub(x: float32[_, _]) { match Neg(x) rewrite Sub(0, x) when cheaper }
target usual extends onnx { cost Mul | Sub = 1000 }
target keen extends onnx { cost Neg = 1000 cost Sub = 2000 }
"""
ROWS = {"x": np.ones((3, 4), np.float32)}


def chain(*widths):
    """A product to each width, and a Neg behind it."""
    nodes = (f"p{i} = MatMul(n{i}, w{i})  n{i + 1} = Neg(p{i})" for i in range(len(widths)))
    body = "  ".join(nodes).replace("n0", "x")
    model = model_of(f"(float[N,4] x) => (float[N,{widths[-1]}] n{len(widths)}) {{ {body} }}")
    rng = np.random.default_rng(0)
    for i, shape in enumerate(zip((4, *widths), widths, strict=False)):
        weight = rng.standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return model


class Clock:
    """A model takes what `price` says of its nodes. Its own time passes as models run."""

    def __init__(self, price):
        self.price, self.seconds, self.windows, self.threads = price, 0, [], None

    def __call__(self, _isolation, threads):
        self.threads = threads
        return self

    def now(self):
        return self.seconds

    def enter(self, model, feeds, _timeout):
        proto = onnx.shape_inference.infer_shapes(model.to_proto())
        entrant = Entrant(proto, model.write(io.BytesIO()), 0.01)
        self.windows += [proto] * (proto.graph.name == "window")
        for feed in feeds:
            self.time([entrant], feed)
        return entrant

    def time(self, entrants, feed):
        rows = len(next(iter(feed.values())))
        times = [0.001 * sum(self.prices(entrant.session.graph, rows)) for entrant in entrants]
        self.seconds += sum(times)
        return times

    def prices(self, graph, rows):
        shapes = {v.name: v.type.tensor_type.shape.dim for v in (*graph.value_info, *graph.output)}
        for node in graph.node:
            width = shapes[node.output[0]][-1].dim_value if shapes.get(node.output[0]) else 0
            yield self.price(op=node.op_type, width=width, rows=rows, graph=graph)


@pytest.fixture
def tuned(monkeypatch):
    def run(model, price, text=SPELLINGS, **options):
        run.clock = Clock(price)
        monkeypatch.setattr(tuning, "RuntimeClock", run.clock)
        options = {"target": "usual", "inputs": ROWS, "disable": "fast", **options}
        return rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(text), tune=True, **options)

    return run


def table(**prices):
    return lambda op, **_: prices.get(op, 1)


def spelling(result):
    return [node.op_type for node in result.model.graph.node if node.op_type != "MatMul"]


def test_the_fastest_of_rival_rules_wins_and_its_gain_is_reported(tuned):
    result = tuned(chain(4, 4), table(Neg=4, Mul=3, Sub=1), threads=3)
    assert spelling(result) == ["Sub", "Sub"]
    (choice,) = result.report.tuning.choices
    assert (choice.rules, sorted(choice.sites)) == (("AsSub",), ["n1", "n2"])
    assert choice.gain == pytest.approx(0.6)
    entry = result.report.to_dict()["tuning"]
    assert entry["races"][0]["ratio"] == pytest.approx(0.4)
    assert entry["threads"] == tuned.clock.threads == 3


def test_each_shape_gets_its_own_answer_and_is_measured_once(tuned):
    def price(op, width, **_):
        return {("Mul", 8): 1, ("Sub", 6): 1}.get((op, width), 1 if op == "MatMul" else 5)

    result = tuned(chain(8, 8, 8, 8, 6, 6, 5), price)
    assert spelling(result) == ["Mul"] * 4 + ["Sub"] * 2 + ["Neg"]
    assert len(tuned.clock.windows) == 3 * 3
    assert all(len(window.graph.node) <= 3 for window in tuned.clock.windows)


def test_a_site_is_timed_between_its_neighbours(tuned):
    """The Mul is quick itself, and slows the product behind it."""

    def price(op, graph, **_):
        has_mul = any(node.op_type == "Mul" for node in graph.node)
        return {"MatMul": 9 if has_mul else 1, "Neg": 4, "Mul": 0, "Sub": 3}[op]

    assert spelling(tuned(chain(4, 4), price)) == ["Sub", "Sub"]


def test_the_clock_takes_back_what_costs_chose(tuned):
    untuned = rewrite_dsl.optimize(chain(4), rewrite_dsl.parse_rules(SPELLINGS), target="keen")
    assert spelling(untuned) == ["Mul"]
    result = tuned(chain(4), table(Mul=5, Sub=5), target="keen")
    assert spelling(result) == ["Neg"]
    assert result.report.tuning.choices[0].label == "no AsMul"


def test_a_gain_that_only_windows_show_is_not_kept(tuned):
    def price(op, graph, **_):
        return 1 if graph.name == "window" and op == "Mul" else {"Neg": 2}.get(op, 3)

    result = tuned(chain(4, 4), price)
    assert spelling(result) == ["Neg", "Neg"]
    assert not result.report.tuning.choices


def test_one_choice_that_fails_in_the_whole_model_does_not_take_the_others_along(tuned):
    def price(op, width, graph, **_):
        if op == "Mul":
            return 50 if width == 6 and graph.name != "window" else 1
        return 1 if op == "MatMul" else 4

    assert spelling(tuned(chain(8, 6), price)) == ["Mul", "Neg"]


def test_the_last_race_is_against_the_quicker_of_two_sessions(tuned, monkeypatch):
    """The first session is slow by where it lies, so a slower model beats it."""
    enter, time = Clock.enter, Clock.time

    def entering(self, *arguments):
        entrant = enter(self, *arguments)
        vars(self).setdefault("first", entrant)
        return entrant

    def timing(self, entrants, feed):
        times = zip(entrants, time(self, entrants, feed), strict=True)
        return [t * (1.2 if e is getattr(self, "first", None) else 1) for e, t in times]

    def price(op, graph, **_):
        return 1 if op != "Mul" else 0.5 if graph.name == "window" else 1.1

    monkeypatch.setattr(Clock, "enter", entering)
    monkeypatch.setattr(Clock, "time", timing)
    result = tuned(chain(4), price)
    assert spelling(result) == ["Neg"]
    assert "1.05 of the untuned time" in result.report.tuning.notes[0]


def test_no_set_of_inputs_may_get_slower(tuned):
    def price(op, rows, **_):
        return {"Neg": 10, "Mul": 1 if rows == 3 else 11, "Sub": 8}.get(op, 1)

    both = [ROWS, {"x": np.ones((7, 4), np.float32)}]
    assert spelling(tuned(chain(4), price)) == ["Mul"]
    assert spelling(tuned(chain(4), price, inputs=both)) == ["Sub"]


def test_without_inputs_it_times_at_the_given_sizes(tuned):
    def price(op, rows, **_):
        return {"Neg": 5, "Mul": 1 if rows == 9 else 6, "Sub": 6}.get(op, 1)

    assert spelling(tuned(chain(4), price, inputs=(), dims={"N": 9})) == ["Mul"]


@pytest.mark.parametrize("target", ["usual", "keen"])
def test_a_kernel_that_crashes_only_loses_its_candidate(tuned, target):
    def price(op, **_):
        if op == "Mul":
            raise Crash("onnxruntime crashes")
        return {"Neg": 5}.get(op, 1)

    result = tuned(chain(4), price, target=target)
    assert spelling(result) == ["Sub"]
    assert "onnxruntime crashes" in result.report.tuning.notes[0]


def test_a_model_that_does_not_run_is_an_error(tuned):
    def price(**_):
        raise Crash("onnxruntime crashes")

    with pytest.raises(ModelError, match="cannot be timed: onnxruntime crashes"):
        tuned(chain(4), price)


def test_it_keeps_to_its_seconds(tuned):
    model, price = chain(*range(4, 24)), table(Neg=4, Sub=1, Mul=4)
    result = tuned(model, price, tune_seconds=4)
    assert tuned.clock.seconds <= 4
    assert 0 < Counter(spelling(result))["Sub"] < 20
    assert "Time ran out" in result.report.tuning.notes[0]


PADDED = """
rule Padded(x: float32[_, C]) {
  match Neg(x)
  rewrite MatMul(x, -EyeLike(Cast(ConstantOfShape([C, C]), to=float32))) when cheaper
}
target usual extends onnx { cost MatMul = 1000 }
"""


def test_max_growth_caps_the_file(tuned):
    model, price = chain(32, 32, 32), table(Neg=9)
    free = tuned(model, price, PADDED, max_growth=10**6)
    assert spelling(free) == []
    assert free.report.tuning.growth > 3 * 4096
    capped = tuned(model, price, PADDED, max_growth=10_000)
    assert spelling(capped) == ["Neg"]
    assert capped.model.ByteSize() - model.ByteSize() <= 10_000


WRONG = "rule Wrong(x: float32[_, 6]) { match Neg(x) rewrite Abs(x) when cheaper }\n"
WRONG_ELSEWHERE = """rule Wrong(x: float32[N, 6]) {
  match Neg(x)
  rewrite Div(x, Cast([N], to=float32) / -3) when cheaper
}
"""


@pytest.mark.parametrize(
    ("wrong", "is_built_in"), [(WRONG, False), (WRONG_ELSEWHERE, False), (WRONG_ELSEWHERE, True)]
)
def test_a_wrong_rule_is_dropped_however_fast(tuned, monkeypatch, wrong, is_built_in):
    monkeypatch.setattr(tuning, "is_built_in", lambda _: is_built_in)
    text = wrong + SPELLINGS.replace("Mul | Sub", "Mul | Sub | Abs | Div")
    free = dict.fromkeys(["Abs", "Div", "Cast", "Shape", "Gather", "Slice"], 0)
    result = tuned(chain(6, 8), table(Neg=5, Mul=5, Sub=2, **free), text)
    assert spelling(result) == ["Neg", "Sub"]
    assert "The trouble begins at Wrong" in result.report.tuning.notes[0]


def test_a_choice_that_cannot_be_checked_does_not_take_the_others_along(tuned, monkeypatch):
    check = rewrite_dsl.Result.check

    def unclear_behind_mul(result, **options):
        if "Mul" in spelling(result):
            return rewrite_dsl.Comparison("", "", "untested", "too sensitive", _unclear=("p1",))
        return check(result, **options)

    def price(op, width, **_):
        return {("Mul", 8): 1, ("Sub", 6): 1}.get((op, width), 1 if op == "MatMul" else 5)

    monkeypatch.setattr(rewrite_dsl.Result, "check", unclear_behind_mul)
    assert spelling(tuned(chain(8, 6), price)) == ["Neg", "Sub"]


def test_a_wrong_untuned_result_is_not_returned(tuned):
    with pytest.raises(CheckError) as raised:
        tuned(chain(6), table(), WRONG.replace(" when cheaper", ""), target="onnx")
    assert raised.value.comparison.verdict == "different"


def test_a_site_in_a_branch_is_timed_in_the_whole_model(tuned):
    model = model_of("""(float[N,4] x, bool c) => (float[N,4] y) {
      y = If(c) <then_branch = t () => (float[N,4] a) { a = Neg(x) },
                 else_branch = e () => (float[N,4] b) { b = Abs(x) }> }""")

    def price(graph, **_):
        inner = [n.op_type for a in graph.node[0].attribute for n in a.g.node]
        return 1 if "Sub" in inner else 2

    result = tuned(model, price, inputs=ROWS | {"c": np.array(True)})
    assert [choice.rules for choice in result.report.tuning.choices] == [("AsSub",)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(4, 6), "model.onnx")
    np.savez("rows.npz", **ROWS)
    (tmp_path / "my.rules").write_text(SPELLINGS)
    common = "optimize model.onnx --rules my.rules --target usual --disable fast".split()
    return lambda line: CliRunner().invoke(command, common + line.split(), catch_exceptions=False)


def test_the_command_saves_choices_that_give_the_same_bytes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "RuntimeClock", Clock(table(Neg=4, Mul=4)))
    first = run("-o a.onnx --tune --inputs rows.npz --save-choices c.json --report r.json")
    assert "1 of 2, 1 site like" in first.stderr
    assert "Time over the untuned model's: 0.40 (control 1.00), on rows.npz" in first.stdout
    assert "30.0%" in first.stdout
    assert len(json.loads((tmp_path / "r.json").read_text())["tuning"]["choices"]) == 2
    monkeypatch.delattr(tuning, "RuntimeClock")
    assert run("-o b.onnx --choices c.json").exit_code == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    misfit = run("-o b.onnx --choices c.json --disable AsSub")
    assert "c.json: there is no match of AsSub at 'n" in misfit.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--threads 2", "need --tune"),
        ("--tune --choices rows.npz", "do not go with tuning"),
        ("--tune --save-choices model.onnx", "needs a file of its own, and this is the input"),
        ("--choices none.json", "none.json: cannot read it"),
        ("--choices rows.npz", "rows.npz: not a file of choices"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, line, message):
    result = run(f"-o out.onnx {line}")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (tmp_path / "out.onnx").exists()


def test_bad_keywords_are_refused():
    with pytest.raises(UsageError, match="threads is from 1"):
        rewrite_dsl.optimize(chain(4), tune=True, threads=0)


def test_the_real_clock_runs_on_several_threads(run):
    """What it chooses is up to the machine."""
    result = run("-o out.onnx --tune --threads 2 --tune-seconds 2 --dim N=2")
    assert "Tuned on onnxruntime with 2 threads" in result.stdout


def test_a_race_is_not_misled_by_drift_or_by_going_first():
    class Drifting:
        seconds = 0

        def now(self):
            return self.seconds

        def time(self, entrants, _feed):
            self.seconds += 1
            first = [1.1, 1, 1]
            return [e * self.seconds * extra for e, extra in zip(entrants, first, strict=False)]

    a, b, c = race(Drifting(), [1, 0.9, 3], {}, 20)
    assert b / a == pytest.approx(0.9, rel=0.02)
    assert c / a > 2.5


def test_a_selection_by_the_data_is_judged_in_the_whole_model(tuned):
    """Its window sees only what it costs."""
    text = """rule Select(x: float32[_, _]) {
      match Neg(x)
      rewrite Cast(ReduceSum(NonZero(x), keepdims=0) * 0, to=float32) - x when cheaper
    }
    target usual extends onnx { cost NonZero = 1000 }"""

    def price(op, graph, **_):
        return 20 if op == ("NonZero" if graph.name == "window" else "Neg") else 1

    assert "NonZero" in spelling(tuned(chain(4), price, text))
