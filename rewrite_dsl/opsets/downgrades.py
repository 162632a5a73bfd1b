"""What a node must change to mean the same at the previous version of its operator.

Whatever the older schema cannot say is refused after each step, so a version needs a step only
if something can be carried over, or if the meaning changed in a way that schemas do not show.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from rewrite_dsl.graph.constants import constant_value
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.opsets import pools, resizes, signatures, upgrades
from rewrite_dsl.opsets.node_conversion import (
    NodeConversion,
    RefusalError,
    Steps,
    require,
    step,
)
from rewrite_dsl.opsets.upgrades import FLOAT_MAX, HAMMING_17, REDUCTIONS_OF_18

DOWNGRADES = Steps()
DOWNGRADES["Dropout", 10] = upgrades.retype_mask
DOWNGRADES["Resize", 11] = resizes.to_opset_10
DOWNGRADES["BatchNormalization", 14] = upgrades.require_inference
DOWNGRADES["Attention", 25] = upgrades.require_unread_causal_scores

_NEW_CHOICES = {
    "Pad": ("mode", ("wrap",)),
    "Resize": ("coordinate_transformation_mode", ("half_pixel_symmetric",)),
    "ScatterElements": ("reduction", ("max", "min")),
    "ScatterND": ("reduction", ("max", "min")),
}


@step(DOWNGRADES, 8, "Max", "Min", "Mean", "Sum")
def _require_equal_shapes(edit: NodeConversion) -> None:
    first, *others = map(edit.scope.shape, edit.node.input)
    is_fixed = first is not None and None not in first
    require(all(is_fixed and shape == first for shape in others), "it may broadcast its inputs")


@step(DOWNGRADES, 9, "Scan")
@step(DOWNGRADES, 11, "If", "Loop", "Scan")
def _redefined(edit: NodeConversion) -> None:
    raise RefusalError(f"the operator was redefined in opset {edit.version + 1}")


@step(DOWNGRADES, 9, "Upsample")
@step(DOWNGRADES, 13, "Split", "Squeeze", "Unsqueeze")
def _inputs_as_attributes(edit: NodeConversion) -> None:
    for name, index, _ in reversed(signatures.moved_operands(edit.node.op_type, edit.version + 1)):
        if (value := edit.take_input(index)) is not None:
            edit.set(name, value.reshape(-1).tolist())


@step(DOWNGRADES, 10, "Slice")
def _bounds_as_attributes(edit: NodeConversion) -> None:
    steps = edit.take_input(4)
    require(steps is None or (steps == 1).all(), "it has steps")
    _inputs_as_attributes(edit)
    _count_axes_from_the_front(edit)


@step(DOWNGRADES, 10, "TopK")
def _count_as_attribute(edit: NodeConversion) -> None:
    edit.set("k", _take_scalar(edit, 1, 0))


@step(DOWNGRADES, 11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", "TopK")
@step(DOWNGRADES, 11, "Squeeze", "Unsqueeze", *traits.REDUCTIONS, *traits.FLATTENING)
def _count_axes_from_the_front(edit: NodeConversion) -> None:
    if (axis := edit.get("axis", 0)) < 0:
        edit.set("axis", axis + edit.rank())
    if any(axis < 0 for axis in edit.get("axes", [])):
        axes = edit.get("axes")
        rank = edit.rank() + (len(axes) if edit.node.op_type == "Unsqueeze" else 0)
        edit.set("axes", [axis + rank if axis < 0 else axis for axis in axes])


@step(DOWNGRADES, 11, "Gather")
def _require_forward_indices(edit: NodeConversion) -> None:
    require((edit.constant_input(1) >= 0).all(), "it has negative indices")


@step(DOWNGRADES, 11, "OneHot")
def _require_forward_classes(edit: NodeConversion) -> None:
    require(
        (edit.constant_input(0) >= 0).all() and edit.get("axis", -1) >= -1,
        "it counts from the back",
    )


@step(DOWNGRADES, 11, "Slice")
def _require_forward_axes(edit: NodeConversion) -> None:
    if (
        edit.into.opset == 10
        and edit.input(3)
        and (axes := edit.constant_input(3)).min(initial=0) < 0
    ):
        edit.set_input(3, edit.constant("axes", axes % edit.rank(), axes.dtype))


@step(DOWNGRADES, 11, "Clip")
def _limits_as_attributes(edit: NodeConversion) -> None:
    is_open = not (edit.input(1) and edit.input(2))
    require(not is_open or edit.element_type() != TensorProto.DOUBLE, "it lacks a limit")
    edit.set("max", _take_float(edit, 2, FLOAT_MAX))
    edit.set("min", _take_float(edit, 1, -FLOAT_MAX))
    require(edit.get("min") <= edit.get("max"), "its minimum exceeds its maximum")


@step(DOWNGRADES, 11, "Pad")
def _pads_as_attribute(edit: NodeConversion) -> None:
    edit.set("value", _take_float(edit, 2, 0.0))
    _inputs_as_attributes(edit)


@step(DOWNGRADES, 11, "Gemm")
def _give_a_bias(edit: NodeConversion) -> None:
    if not edit.input(2):
        require(edit.element_type() == TensorProto.FLOAT, "it has no bias")
        edit.set_input(2, edit.constant("bias", [0], np.float32))
        edit.drop("beta")


@step(DOWNGRADES, 12, "Constant")
def _value_as_tensor(edit: NodeConversion) -> None:
    if isinstance(value := constant_value(edit.node), np.ndarray):
        del edit.node.attribute[:]
        edit.set("value", edit.scope.view.model.hold(value, ""))


@step(DOWNGRADES, 12, "Dropout")
def _ratio_as_attribute(edit: NodeConversion) -> None:
    upgrades.require_unread_mask(edit)
    require(not _take_scalar(edit, 2, False), "it is in training mode")
    ratio = edit.scope.constant(edit.input(1)) if edit.input(1) else None
    if ratio is not None and ratio.size == 1:  # At inference it has no effect.
        edit.set("ratio", float(ratio.item()))
    del edit.node.input[1:]
    edit.drop("seed")


@step(DOWNGRADES, 13, "ReduceSum")
@step(DOWNGRADES, 18, *REDUCTIONS_OF_18)
def _reduced_axes_as_attribute(edit: NodeConversion) -> None:
    _inputs_as_attributes(edit)
    edit.drop("noop_with_empty_axes" if edit.get("axes") else "axes")


@step(DOWNGRADES, 13, *traits.FLATTENING)
def _normalise_the_last_axis(edit: NodeConversion) -> None:
    axis = edit.get("axis", -1)
    if not upgrades.ends_at_axis(edit, axis):
        order = list(range(edit.rank()))
        require(-len(order) <= axis < len(order), "its axis is out of range")
        order[axis], order[-1] = order[-1], order[axis]
        edit.set_input(0, edit.prepend("Transpose", edit.input(0), perm=order))
        edit.append("Transpose", perm=order)
        axis = len(order) - 1
    edit.set("axis", axis)


@step(DOWNGRADES, 13, "Resize")
def _give_empty_inputs(edit: NodeConversion) -> None:
    for index in (1, 2):
        if not edit.input(index):
            edit.set_input(index, edit.constant("empty", [], np.float32))


@step(DOWNGRADES, 13, "QuantizeLinear", "DequantizeLinear")
def _require_one_scale(edit: NodeConversion) -> None:
    require(edit.scope.shape(edit.input(1)) in ([], [1]), "it may have a scale for each channel")
    edit.drop("axis")


@step(DOWNGRADES, 14, "Reshape")
def _require_no_literal_zero(edit: NodeConversion) -> None:
    if edit.pop("allowzero"):
        shape = edit.scope.constant(edit.input(1))
        require(shape is not None and shape.all(), "its shape may hold a literal 0 (allowzero=1)")


@step(DOWNGRADES, 15, "Shape")
def _slice_the_shape(edit: NodeConversion) -> None:
    start, end = edit.pop("start", 0), edit.pop("end")
    if start or end is not None:
        end = np.iinfo(np.int64).max if end is None else end
        require(edit.into.opset >= 11, "it has a start or an end")
        edit.append("Slice", edit.constant("starts", [start]), edit.constant("ends", [end]))


@step(DOWNGRADES, 16, "RoiAlign")
def _require_old_pixel_offset(edit: NodeConversion) -> None:
    mode = edit.pop("coordinate_transformation_mode")
    require(mode == "output_half_pixel", "it shifts its regions by half a pixel")


@step(DOWNGRADES, 18, "Split")
def _list_sizes(edit: NodeConversion) -> None:
    if not (parts := edit.pop("num_outputs")):
        return
    # The last part may be smaller from opset 18 on, and must not be before.
    sizes = dict(enumerate(shape := edit.scope.shape(edit.input(0)) or []))
    axis = edit.get("axis", 0)
    size = sizes.get(axis + len(shape) if axis < 0 else axis)
    if size is None:
        raise RefusalError("its parts may be unequal, and the size that it splits is unknown")
    if size % parts:
        part = size // parts + 1
        sizes_of_parts = [part] * (parts - 1) + [size - part * (parts - 1)]
        if edit.into.opset >= 13:
            edit.set_input(1, edit.constant("split", sizes_of_parts))
        else:
            edit.set("split", sizes_of_parts)
            edit.version = 12


@step(DOWNGRADES, 18, "Pad")
def _pad_every_axis(edit: NodeConversion) -> None:
    if (axes := edit.take_input(3)) is not None:
        _for_every_axis(edit, 1, axes.ravel().tolist(), [0, 0], np.int64)


@step(DOWNGRADES, 18, "Resize")
def _resize_every_axis(edit: NodeConversion) -> None:
    if not (axes := edit.pop("axes")):
        return
    if edit.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        require(edit.element_type(1) == TensorProto.FLOAT, "its region is not in float32")
        _for_every_axis(edit, 1, axes, [0, 1], np.float32)
    else:
        edit.set_input(1, "")
    if not edit.input(3):
        _for_every_axis(edit, 2, axes, [1], np.float32)
        return
    own = edit.prepend("Shape", edit.input(0))
    picks = edit.constant("order", _places(edit, axes, 1))
    sizes = edit.prepend("Concat", own, edit.input(3), axis=0)
    edit.set_input(3, edit.prepend("Gather", sizes, picks))


def _places(edit: NodeConversion, axes: list[int], rows: int) -> list[int]:
    """Where the entry of each axis lies, in `rows` rows for all axes and as many for `axes`."""
    rank = edit.rank()
    require(all(-rank <= axis < rank for axis in axes), "its axes are out of range")
    places = np.arange(rows * rank).reshape(rows, rank)
    places[:, axes] = np.arange(rows * len(axes)).reshape(rows, -1) + rows * rank
    return list(map(int, places.ravel()))


def _for_every_axis(
    edit: NodeConversion, index: int, axes: list[int], usual: list[int], dtype: type
) -> None:
    """Widen an input that has rows of entries for `axes`. Other axes get `usual`, one to a row."""
    places, others = _places(edit, axes, len(usual)), np.repeat(usual, edit.rank())
    given = edit.scope.constant(edit.input(index))
    if given is None:
        joined = edit.prepend(
            "Concat", edit.constant("usual", others, dtype), edit.input(index), axis=0
        )
        edit.set_input(index, edit.prepend("Gather", joined, edit.constant("order", places)))
    else:
        require(given.shape == (len(usual) * len(axes),), "an input does not fit its axes")
        edit.set_input(index, edit.constant("whole", np.append(others, given)[places], dtype))


@step(DOWNGRADES, 18, "ScatterElements", "ScatterND")
@step(DOWNGRADES, 19, "Pad", "Resize")
def _refuse_new_choices(edit: NodeConversion) -> None:
    name, choices = _NEW_CHOICES[edit.node.op_type]
    require(edit.get(name) not in choices, f"its {name} {edit.get(name)!r} does not exist there")


@step(DOWNGRADES, 18, "LpPool")
@step(DOWNGRADES, 10, "MaxPool")
def _drop_unit_dilations(edit: NodeConversion) -> None:
    require(set(edit.pop("dilations", [])) <= {1}, "it has dilations")


@step(DOWNGRADES, 19, "AveragePool")
def _count_what_fits(edit: NodeConversion) -> None:
    _drop_unit_dilations(edit)
    if pools.pads_itself(edit):
        for size, reach, stride, *_ in pools.pooled_axes(edit):
            rest = stride if size is None else (size - 1) % stride + 1
            require(rest <= reach, "its auto_pad may be negative, which onnxruntime refuses there")
    if pools.counts_an_overhang(edit):
        require(not any(edit.get("pads", [])), "its window may be larger than its padded input")
        edit.drop("count_include_pad")


@step(DOWNGRADES, 19, "Cast", "CastLike", "QuantizeLinear")
@step(DOWNGRADES, 24, "Cast", "CastLike")
def _drop_float8_options(edit: NodeConversion) -> None:
    """Each concerns only types that came with it, and those are refused anyway."""
    edit.drop("saturate" if edit.version < 19 else "round_mode")


@step(DOWNGRADES, 20, "DFT")
def _axis_as_attribute(edit: NodeConversion) -> None:
    edit.set("axis", _take_scalar(edit, 2, -2))


@step(DOWNGRADES, 20, "GridSample")
def _rename_modes(edit: NodeConversion) -> None:
    require(edit.rank() == 4, "its input is not an image of two dimensions")
    if edit.get("mode") in ("linear", "cubic"):
        edit.set("mode", f"bi{edit.get('mode')}")


@step(DOWNGRADES, 22, "AveragePool", "MaxPool")
def _require_same_windows(edit: NodeConversion) -> None:
    """From opset 22 on, a window that would start beyond the input does not count."""
    if not edit.get("ceil_mode"):
        return
    for size, reach, stride, before, after in pools.pooled_axes(edit):
        if size is None:
            is_inside = stride + after <= reach
        else:
            is_inside = -((reach - size - before - after) // stride) * stride < size + before
        require(is_inside, "its last window may start beyond the input (ceil_mode=1)")


@step(DOWNGRADES, 24, "Attention")
def _require_whole_mask(edit: NodeConversion) -> None:
    if edit.input(3):
        mask, keys = (edit.scope.shape(edit.input(index)) or [None] for index in (3, 1))
        is_whole = mask[-1] is not None and keys[-2:-1] == mask[-1:] and not edit.input(4)
        require(is_whole, "its mask may be shorter than its keys")


@step(DOWNGRADES, 28, "Mod")
def _require_old_remainder(edit: NodeConversion) -> None:
    is_same = edit.get("fmod") or edit.element_type() in dtypes.INTEGER
    require(is_same, "it may floor floats (fmod=0)")


@step(DOWNGRADES, 29, "Gemm")
def _require_matrix(edit: NodeConversion) -> None:
    require(edit.rank() == 2, "its first input is not a matrix")


@step(DOWNGRADES, 29, "HammingWindow")
def _require_old_coefficients(edit: NodeConversion) -> None:
    for name, value in HAMMING_17.items():
        require(edit.pop(name) == value, f"its {name} is not the one that is fixed there")


def _take_scalar(edit: NodeConversion, index: int, default: float) -> float:
    value = edit.take_input(index)
    require(value is None or value.size == 1, "an input that must be a scalar is not")
    return default if value is None else value.item()


def _take_float(edit: NodeConversion, index: int, default: float) -> float:
    value = float(_take_scalar(edit, index, default))
    with np.errstate(over="ignore"):
        require(float(np.float32(value)) == value, f"{value} does not fit a float attribute")
    return value
