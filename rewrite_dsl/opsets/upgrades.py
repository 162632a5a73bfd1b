"""What a node must change to mean the same at the next version of its operator.

A version that is not listed only adds types, or options whose defaults keep the old meaning.
"""

from __future__ import annotations

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from rewrite_dsl.operators import traits
from rewrite_dsl.opsets import pools, signatures
from rewrite_dsl.opsets.node_conversion import (
    NodeConversion,
    RefusalError,
    Steps,
    require,
    step,
)

UPGRADES = Steps()

REDUCTIONS_OF_18 = traits.REDUCTIONS - {"ReduceSum"}
FLOAT_MAX = float(np.finfo(np.float32).max)
HAMMING_17 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_LOGIC = ("And", "Or", "Xor", "Equal", "Greater", "Less")


@step(UPGRADES, 2, "Pad")
def _rename_paddings(edit: NodeConversion) -> None:
    edit.set("pads", edit.pop("paddings", []))


@step(UPGRADES, 2, "LpPool", "GlobalLpPool")
def _make_norm_an_integer(edit: NodeConversion) -> None:
    norm = float(edit.pop("p", 2))
    require(norm.is_integer(), "its p is not a whole number")
    edit.set("p", int(norm))


@step(UPGRADES, 2, "Split")
def _split_by_attribute(edit: NodeConversion) -> None:
    if (sizes := edit.take_input(1)) is not None:
        edit.set("split", sizes.astype(np.int64).tolist())


@step(UPGRADES, 4, "Concat")
def _state_concat_axis(edit: NodeConversion) -> None:
    edit.set("axis", edit.get("axis", 1))


@step(UPGRADES, 5, "Reshape")
def _shape_as_input(edit: NodeConversion) -> None:
    edit.set_input(1, edit.constant("shape", edit.pop("shape", [])))


@step(UPGRADES, 6, "Cast")
def _number_the_type(edit: NodeConversion) -> None:
    name = str(edit.get("to")).upper()
    require(name in TensorProto.DataType.DESCRIPTOR.values_by_name, f"its type {name} is unknown")
    edit.set("to", TensorProto.DataType.Value(name))


@step(UPGRADES, 6, "Selu")
def _keep_rounded_defaults(edit: NodeConversion) -> None:
    edit.set("alpha", edit.get("alpha", 1.6732))
    edit.set("gamma", edit.get("gamma", 1.0507))


@step(UPGRADES, 6, "Tile")
@step(UPGRADES, 9, "Scan")
def _redefined(edit: NodeConversion) -> None:
    raise RefusalError(f"the operator was redefined in opset {edit.version}")


@step(UPGRADES, 7, *_ARITHMETIC, *_LOGIC)
def _broadcast_like_numpy(edit: NodeConversion) -> None:
    broadcast, axis = edit.pop("broadcast"), edit.pop("axis")
    if broadcast and axis is not None:
        _align_second_input(edit, axis + edit.rank() if axis < 0 else axis)


@step(UPGRADES, 7, "PRelu")
def _slope_per_channel(edit: NodeConversion) -> None:
    if edit.rank(1) == 1 and edit.scope.shape(edit.input(1)) != [1]:
        _align_second_input(edit, 1)


def _align_second_input(edit: NodeConversion, axis: int) -> None:
    if axes := list(range(edit.rank(1), edit.rank(0) - axis)):
        edit.set_input(1, edit.prepend("Unsqueeze", edit.input(1), axes=axes))


@step(UPGRADES, 7, "Gemm", "GRU", "LSTM", "RNN")
def _drop_hints(edit: NodeConversion) -> None:
    edit.drop("broadcast", "output_sequence")


@step(UPGRADES, 7, "BatchNormalization", "Dropout")
def _drop_is_test(edit: NodeConversion) -> None:
    require(edit.pop("is_test"), "it is in training mode")


@step(UPGRADES, 7, "Upsample")
def _list_scales(edit: NodeConversion) -> None:
    edit.set("scales", [1.0, 1.0, edit.pop("height_scale", 1.0), edit.pop("width_scale", 1.0)])
    if edit.get("mode") == "bilinear":
        edit.set("mode", "linear")


@step(UPGRADES, 9, "BatchNormalization")
def _drop_spatial(edit: NodeConversion) -> None:
    require(edit.pop("spatial", 1), "it has statistics for each element (spatial=0)")


@step(UPGRADES, 9, "Upsample")
@step(UPGRADES, 10, "Slice")
@step(UPGRADES, 13, "Squeeze", "Unsqueeze", "ReduceSum")
@step(UPGRADES, 18, *REDUCTIONS_OF_18)
def _attributes_as_inputs(edit: NodeConversion) -> None:
    for name, index, dtype in signatures.moved_operands(edit.node.op_type, edit.version):
        if edit.attribute(name) is not None:
            edit.set_input(index, edit.attribute_value(name, dtype))
            edit.drop(name)


@step(UPGRADES, 10, "Upsample")
def _upsample_to_resize(edit: NodeConversion) -> None:
    edit.node.op_type = "Resize"
    if edit.into.opset > 10:
        _resize_asymmetrically(edit, "floor")  # Upsample never shrinks.
        edit.version = 11


@step(UPGRADES, 10, "TopK")
def _count_as_input(edit: NodeConversion) -> None:
    edit.set_input(1, edit.constant("k", [edit.pop("k", 0)]))


@step(UPGRADES, 10, "Dropout")
def retype_mask(edit: NodeConversion) -> None:
    """The mask has the type of the data before opset 10, and is boolean from then on."""
    require_unread_mask(edit)
    for mask in filter(None, edit.node.output[1:]):
        for value in edit.into.body.value_info:
            if value.name == mask:
                element = TensorProto.BOOL if edit.version >= 10 else edit.element_type()
                value.type.tensor_type.elem_type = element


def require_unread_mask(edit: NodeConversion) -> None:
    """Only opset 12 says what the mask holds at inference. Before, onnxruntime gives zeros."""
    masks = filter(None, edit.node.output[1:])
    require(not any(edit.scope.value(mask).is_used for mask in masks), "its mask is used")


@step(UPGRADES, 11, "Clip")
def _limits_as_inputs(edit: NodeConversion) -> None:
    for index, (name, default) in enumerate((("min", -FLOAT_MAX), ("max", FLOAT_MAX)), 1):
        if edit.attribute(name) is None and edit.element_type() == TensorProto.DOUBLE:
            edit.set(name, default)  # An absent input is the limit of double, not of float.
        _move_to_typed_input(edit, name, index)


@step(UPGRADES, 11, "Pad")
def _pads_as_input(edit: NodeConversion) -> None:
    _attributes_as_inputs(edit)
    if not edit.is_parameter("value") and str(edit.get("value")) == "0.0":
        edit.drop("value")
    _move_to_typed_input(edit, "value", 2)


def _move_to_typed_input(edit: NodeConversion, name: str, index: int) -> None:
    """Turn a float attribute into an input with the element type of the first input."""
    if edit.attribute(name) is None:
        return
    element = edit.element_type()
    if element in helper.get_all_tensor_dtypes() and not edit.is_parameter(name):
        value = edit.constant(name, edit.get(name), helper.tensor_dtype_to_np_dtype(element))
    else:
        require(edit.into.opset >= 15, "the type of its input is unknown; opset 15 would do")
        value = edit.prepend("CastLike", edit.attribute_value(name, np.float32), edit.input(0))
    edit.set_input(index, value)
    edit.drop(name)


@step(UPGRADES, 11, "Scatter")
def _rename_scatter(edit: NodeConversion) -> None:
    edit.node.op_type = "ScatterElements"


@step(UPGRADES, 11, "Resize")
def _state_coordinates(edit: NodeConversion) -> None:
    # Opset 10 leaves the rounding open. onnxruntime rounds up on just the axes that shrink.
    scales = edit.scope.constant(edit.input(1))
    if edit.get("mode", "nearest") != "nearest" or (scales is not None and (scales >= 1).all()):
        _resize_asymmetrically(edit, "floor")
        return
    if scales is None or (scales > 1).any():
        one = edit.constant("one", 1, np.float32)
        grown = edit.prepend(
            "Resize",
            edit.input(0),
            _no_region(edit),
            edit.prepend("Max", edit.input(1), one),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        edit.set_input(0, grown)
        edit.set_input(1, edit.prepend("Min", edit.input(1), one))
    _resize_asymmetrically(edit, "ceil")


def _resize_asymmetrically(edit: NodeConversion, rounding: str) -> None:
    edit.node.input.insert(1, _no_region(edit))
    edit.set("coordinate_transformation_mode", "asymmetric")
    if edit.get("mode", "nearest") == "nearest":
        edit.set("nearest_mode", rounding)


def _no_region(edit: NodeConversion) -> str:
    return "" if edit.into.opset >= 13 else edit.constant("roi", [], np.float32)


@step(UPGRADES, 12, "Dropout")
def _ratio_as_input(edit: NodeConversion) -> None:
    require_unread_mask(edit)
    _attributes_as_inputs(edit)


@step(UPGRADES, 13, "Resize")
def _omit_empty_scales(edit: NodeConversion) -> None:
    mode = "tf_half_pixel_for_nn"
    require(edit.get("coordinate_transformation_mode") != mode, f"opset 13 removed {mode}")
    if edit.input(3):
        sizes = edit.scope.constant(edit.input(3))
        edit.set_input(3 if sizes is not None and sizes.size == 0 else 2, "")


@step(UPGRADES, 13, "Split")
def _sizes_as_input(edit: NodeConversion) -> None:
    if not edit.is_parameter("split") and not edit.get("split"):
        edit.drop("split")
    _attributes_as_inputs(edit)


@step(UPGRADES, 13, "MeanVarianceNormalization")
def _state_axes(edit: NodeConversion) -> None:
    if edit.attribute("axes") is None:  # ONNX's checker rejects the node without.
        edit.set("axes", [0, 2, 3])


@step(UPGRADES, 13, *traits.FLATTENING)
def _normalise_one_axis(edit: NodeConversion) -> None:
    """Until opset 13 these work on the axis and all that follow it, taken as one."""
    if not edit.is_parameter("axis") and ends_at_axis(edit, axis := edit.get("axis", 1)):
        edit.set("axis", axis)
        return
    data = edit.input(0)
    axis = edit.attribute("axis")
    edit.set_input(0, edit.prepend("Flatten", data, axis=1 if axis is None else axis))
    is_plain = _flattening_keeps_zeros(edit.scope.shape(data), axis)
    edit.set("axis", -1)
    shape = edit.prepend("Shape", data)
    if edit.into.opset >= 14:
        edit.append("Reshape", shape, allowzero=1)
    elif is_plain:
        edit.append("Reshape", shape)
    else:
        # A 0 would copy a size. So the least size is inferred, and other zeros come by Expand.
        least = edit.prepend("ArgMin", edit.prepend("Cast", shape, to=TensorProto.FLOAT))
        positive = edit.prepend("Max", shape, edit.constant("one", 1))
        target = edit.prepend("ScatterElements", positive, least, edit.constant("free", [-1]))
        edit.append("Expand", shape)
        edit.append("Reshape", target)  # between the node and the Expand


def _flattening_keeps_zeros(shape: list[int | None] | None, axis: AttributeProto | None) -> bool:
    """Whether each size that may be 0 finds a 0 to copy in the flattened input."""
    if shape is None or (axis and axis.ref_attr_name):
        return False
    start = (axis.i if axis else 1) % len(shape)
    return all(size or (place == 0 and start > 0) for place, size in enumerate(shape))


def ends_at_axis(edit: NodeConversion, axis: int) -> bool:
    """Whether every dimension of the first input after `axis` is 1, or the input is empty."""
    if axis == -1:
        return True
    shape = edit.scope.shape(edit.input(0))
    if shape is None:
        return edit.scope.rank(edit.input(0)) == axis + 1
    return 0 in shape or all(size == 1 for size in shape[axis:][1:])


@step(UPGRADES, 14, "BatchNormalization")
def require_inference(edit: NodeConversion) -> None:
    require(not any(edit.node.output[1:]), "it is in training mode, whose outputs differ there")
    del edit.node.output[1:]


@step(UPGRADES, 16, "RoiAlign")
def _keep_pixel_offset(edit: NodeConversion) -> None:
    edit.set("coordinate_transformation_mode", "output_half_pixel")


@step(UPGRADES, 18, "Split")
def _count_outputs(edit: NodeConversion) -> None:
    if not edit.input(1):
        del edit.node.input[1:]
        edit.set("num_outputs", len(edit.node.output))


@step(UPGRADES, 19, "AveragePool")
def _pad_to_one_window(edit: NodeConversion) -> None:
    if not pools.counts_an_overhang(edit):
        return
    axes = pools.pooled_axes(edit)
    if all(axis.size is not None for axis in axes if axis.overhang):
        edit.drop("auto_pad")
        edit.set("pads", [a.before for a in axes] + [a.after + a.overhang for a in axes])
        return
    least = [0, 0, *(axis.reach - axis.before - axis.after for axis in axes)]
    zeros = edit.constant("zeros", [0] * len(least))
    lack = edit.prepend("Sub", edit.constant("window", least), edit.prepend("Shape", edit.input(0)))
    # An input that lacks a stride or more has no window, before or after.
    strides = edit.constant("strides", [1, 1, *(axis.stride for axis in axes)])
    has_window = edit.prepend("Less", lack, strides)
    ends = edit.prepend("Where", has_window, edit.prepend("Max", lack, zeros), zeros)
    pads = edit.prepend("Concat", zeros, ends, axis=0)
    edit.set_input(0, edit.prepend("Pad", edit.input(0), pads))


@step(UPGRADES, 20, "DFT")
def _axis_as_input(edit: NodeConversion) -> None:
    if edit.attribute("axis") is None:
        edit.set("axis", 1)
    _attributes_as_inputs(edit)


@step(UPGRADES, 20, "GridSample")
def _rename_modes(edit: NodeConversion) -> None:
    if mode := edit.get("mode"):
        edit.set("mode", mode.removeprefix("bi"))


@step(UPGRADES, 21, "GroupNormalization")
def _scale_each_channel(edit: NodeConversion) -> None:
    """Scale and bias have an element for each group in opset 18, and for each channel in 21."""
    shape = edit.scope.shape(edit.input(0)) or []
    channels = shape[1] if len(shape) > 1 else None
    for index, role in ((1, "scale"), (2, "bias")):
        name = edit.input(index)
        value = edit.scope.constant(name)
        if channels and value is not None and value.size:
            repeated = edit.constant(role, value.repeat(channels // value.size), value.dtype)
        else:
            size = edit.prepend("Shape", edit.input(0), start=1, end=2)
            repeats = edit.prepend("Div", size, edit.prepend("Shape", name))
            column = edit.prepend("Reshape", name, edit.constant("column", [-1, 1]))
            table = edit.prepend("Expand", column, repeats)
            repeated = edit.prepend("Reshape", table, edit.constant("flat", [-1]))
        edit.set_input(index, repeated)
    if edit.element_type() == TensorProto.DOUBLE:
        edit.set("stash_type", TensorProto.DOUBLE)


@step(UPGRADES, 25, "Attention")
def require_unread_causal_scores(edit: NodeConversion) -> None:
    """Up to opset 24 onnxruntime gives hidden scores as the lowest number, and then as -inf."""
    if any(edit.scope.value(scores).is_used for scores in edit.node.output[3:]):
        is_masked = edit.get("is_causal") and edit.get("qk_matmul_output_mode") == 2
        require(not is_masked, "its causally masked scores are used, which differ there")


@step(UPGRADES, 29, "HammingWindow")
def _keep_coefficients(edit: NodeConversion) -> None:
    for name, value in HAMMING_17.items():
        edit.set(name, value)
