"""`compare(time=True)`. Nothing here depends on how long anything really takes."""

from collections import Counter

import numpy as np
import pytest

from rewrite_dsl.comparison import compare, timing
from rewrite_dsl.runtime import timing as clock
from tests.support import model_of

ABS = model_of("(float[N] x) => (float[N] y) { y = Abs(x) }")
NEG = model_of("(float[N] x) => (float[N] y) { y = Neg(x) }")


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 0)


def test_each_call_is_charged_its_own_time_in_every_order(monkeypatch):
    made = []
    monkeypatch.setattr(clock, "_clock", lambda: sum(made))
    calls = [lambda cost=cost: made.append(cost) for cost in (4, 2, 5)]
    assert clock.in_turns(calls, clock.time_each, 0) == [[4, 2, 5]] * 6
    assert len(made) == 3 + 18
    assert Counter(made[-18::3]) == {4: 2, 2: 2, 5: 2}


def test_the_ratio_is_b_over_a_and_one_slow_round_does_not_move_it(monkeypatch):
    rounds = [[0.02, 0.01, 0.022], [0.04, 0.02, 0.044], [0.02, 9, 0.022]]
    monkeypatch.setattr(timing, "in_turns", lambda *_: rounds)
    result = compare(ABS, ABS, inputs={"x": [1]}, time=True)
    assert "Latency of B over A: 0.50 (control, A over A: 1.10)\n  A 20 ms" in str(result)


def test_a_first_session_that_is_slow_shows_no_gain(monkeypatch):
    monkeypatch.setattr(timing, "in_turns", lambda *_: [[0.0228, 0.02, 0.02]])
    result = compare(ABS, ABS, inputs={"x": [1]}, time=True)
    assert "Latency of B over A: 1.00 (control, A over A: 0.88)\n  A 20 ms" in str(result)


def test_given_inputs_and_pinned_sizes_are_timed():
    result = compare(ABS, ABS, inputs={"x": np.ones(3)}, dims={"N": 50}, time=True)
    assert result.equal and [t.label for t in result.timings] == ["given inputs 1", "N=50"]
    assert all(t.rounds == 6 and min(t.a, t.b, t.ratio, t.control) > 0 for t in result.timings)


def test_models_that_differ_are_timed_and_one_that_cannot_run_is_not():
    result = compare(ABS, NEG, inputs={"x": [1]}, time=True)
    assert (result.verdict, len(result.timings)) == ("different", 1)
    broken = model_of("(float[N] x) => (float[N] y) { y = Unknown(x) }")
    result = compare(ABS, broken, time=True)
    assert not result.timings and "Not timed" in str(result)


def test_a_model_with_a_fixed_size_compares_at_that_size():
    fixed = model_of("(float[4] x) => (float[4] y) { y = Abs(x) }")
    assert compare(ABS, fixed, dims={"N": 4}).equal
    assert compare(ABS, fixed, dims={"N": 5}).reason == "the interfaces differ"
