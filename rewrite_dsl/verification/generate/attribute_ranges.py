"""The values that the specification allows in attributes, where ONNX's checker takes any."""

from __future__ import annotations

import math

from rewrite_dsl.operators import traits
from rewrite_dsl.verification.generate.nodes import SketchNode

_FLAGS = """align_corners allowzero antialias ceil_mode count_include_pad detect_negative
    detect_positive exclude_outside exclusive fmod input_forget interleaved inverse is_causal
    keepdims largest layout noop_with_empty_axes onesided periodic reverse saturate
    select_last_index sorted storage_order training_mode unidirectional upper"""
_POSITIVE = """blocksize dilations group hidden_size kernel_shape kv_num_heads num_groups
    num_outputs p q_num_heads size strides"""
_NOT_NEGATIVE = "block_size epsilon num_heads output_padding rotary_embedding_dim softcap"
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    **dict.fromkeys(_POSITIVE.split(), (math.ulp(0), math.inf)),
    **dict.fromkeys(_NOT_NEGATIVE.split(), (0, math.inf)),
    "qk_matmul_output_mode": (0, 3),
}
# Where an attribute's name alone does not say.
_OF_OPERATOR: dict[tuple[str, str], tuple[float, float]] = {
    **{(op, "pads"): (0, math.inf) for op in traits.WINDOWED},
    ("Attention", "scale"): (0, math.inf),  # its definition takes the root
    ("Dropout", "ratio"): (0, 1 - 2**-24),
    ("LpNormalization", "p"): (1, 2),
}


def out_of_range(node: SketchNode) -> str | None:
    """The first such attribute. An author's own `op` may take any value."""
    for name, value in () if node.step.definition else node.operands.items():
        if isinstance(name, str) and name in node.schema.attributes:
            bounds = _OF_OPERATOR.get((node.step.op, name)) or _RANGES.get(name)
            if bounds and value.data is not None and value.data.dtype.kind in "iuf":
                low, high = bounds
                if not all(low <= number <= high for number in value.data.ravel().tolist()):
                    return name
    return None
