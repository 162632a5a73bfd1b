"""Sequences that are built step by step cost in step with their length."""

from random import Random

import pytest

import rewrite_dsl
from tests.support import model_of, operators, rewritten

DEFAULT = rewrite_dsl.load_rules("default")


def stacked(steps, count, inputs=""):
    return model_of(f"""(float[2] x0{inputs}) => (float[?,2] y) {{
      e = SequenceEmpty()  s0 = SequenceInsert(e, x0)  {" ".join(steps)}
      y = ConcatFromSequence<axis = 0, new_axis = 1>(s{count}) }}""")


def appends(count):
    step = "x{1} = Sin(x{0}) s{1} = SequenceInsert(s{0}, x{1})"
    return [step.format(i, i + 1) for i in range(count)]


def test_the_work_and_the_file_follow_the_number_of_appends():
    model = stacked(appends(200), 200)
    result = rewritten(model, DEFAULT)
    assert operators(result.model) == {"Sin": 200, "Unsqueeze": 201, "Concat": 1}
    listed = sum(len(node.inputs) for step in result.report.rewrites for node in step.added)
    assert listed < 5 * 200
    assert result.model.ByteSize() < 6 * model.ByteSize()


@pytest.mark.parametrize("seed", range(3))
def test_members_are_inserted_erased_and_read_at_any_place(seed):
    random, steps, length = Random(seed), appends(70), 71
    for i in range(70, 110):
        read, at = (random.randrange(-length, length) for _ in range(2))
        steps.append(f"r{i} = Constant<value_int = {read}>() m{i} = SequenceAt(s{i}, r{i})")
        place, erases = random.choice(["given", "length", "none"]), random.random() < 0.3
        if place == "length" and not erases:
            steps.append(f"p{i} = SequenceLength(s{i})")
        else:
            steps.append(f"p{i} = Constant<value_int = {at}>()")
        call = f"SequenceErase(s{i}" if erases else f"SequenceInsert(s{i}, x{i + 1}"
        call += ")" if place == "none" else f", p{i})"
        steps.append(f"x{i + 1} = Add(m{i}, x{i}) s{i + 1} = {call}")
        length += -1 if erases else 1
    result = rewritten(stacked(steps, 110), DEFAULT)
    assert not any("Sequence" in op for op in operators(result.model))


def test_a_place_that_only_a_run_reveals_keeps_its_node():
    last = "k = Sub(at, at) s81 = SequenceInsert(s80, x0, k)"
    result = rewritten(stacked([*appends(80), last], 81, ", int64 at"), DEFAULT)
    assert operators(result.model)["SequenceInsert"] == 1
    assert "InsertIntoList" not in result.report.fired


def test_many_concats_in_one_are_taken_apart_at_once():
    steps = [f"x{i + 1} = Sin(x{i}) c{i} = Concat<axis = -1>(x{i + 1}, x{i})" for i in range(12)]
    model = f"""(float[2,2] x0) => (float[2,?] y, float[2,4] c0) {{ {" ".join(steps)}
      half = ReduceMax<keepdims = 1>(x0)  other = Concat<axis = 0>(half, half)
      y = Concat<axis = 1>(other, {", ".join(f"c{i}" for i in range(12))}) }}"""
    result = rewritten(model, DEFAULT)
    assert result.report.fired == {"FoldLongLists": 1}
    assert operators(result.model)["Concat"] == 3
