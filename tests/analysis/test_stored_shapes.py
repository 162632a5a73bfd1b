import onnx
import pytest

import rewrite_dsl
from tests.support import model_of

SAME_SHAPE = rewrite_dsl.parse_rules(
    "rule Same(x: [*dims]) { let y: [*dims] = Reshape(x, _) match y rewrite x }"
)
LINKS = 20


def exported(rows="N", stored_rows="N", stored=LINKS):
    """A Reshape by a runtime target, behind a chain whose shapes are stored as dynamo does."""
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(LINKS))
    model = model_of(
        f"(float[{rows},4] t0, int64[2] target) => (float[?,?] y)"
        f"{{ {chain} r = Reshape(t{LINKS}, target) y = Abs(r) }}"
    )
    for name in [*(f"t{i + 1}" for i in range(stored)), "r"]:
        shape = [stored_rows if name != "r" else rows, 4]
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, 1, shape))
    return model


def test_a_complete_and_consistent_set_of_stored_shapes_fills_in_unknown_sizes():
    assert len(rewrite_dsl.find(exported(), SAME_SHAPE)) == 1


@pytest.mark.parametrize(
    "model",
    [exported(stored_rows=1), exported(stored=15)],
    ids=["stored before the input became dynamic", "incomplete"],
)
def test_other_stored_shapes_are_not_believed(model):
    assert rewrite_dsl.find(model, SAME_SHAPE) == []
