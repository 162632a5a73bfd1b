"""What a node must change to mean the same at the next version of its operator.

A version that is not listed only adds types, or options whose defaults keep the old meaning.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from rewrite_dsl.graph.opsets import pools
from rewrite_dsl.graph.opsets.site import RefusalError, Site, Steps, require, step

UPGRADES: Steps = {}

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS_OF_18 = tuple(
    f"Reduce{kind}"
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
FLOAT_MAX = float(np.finfo(np.float32).max)
HAMMING_17 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_LOGIC = ("And", "Or", "Xor", "Equal", "Greater", "Less")


@step(UPGRADES, 2, "Pad")
def _rename_paddings(site: Site) -> None:
    site.set("pads", site.pop("paddings", []))


@step(UPGRADES, 2, "LpPool", "GlobalLpPool")
def _make_norm_an_integer(site: Site) -> None:
    norm = float(site.pop("p", 2))
    require(norm.is_integer(), "its p is not a whole number")
    site.set("p", int(norm))


@step(UPGRADES, 2, "Split")
def _split_by_attribute(site: Site) -> None:
    if (sizes := site.take_input(1)) is not None:
        site.set("split", sizes.astype(np.int64).tolist())


@step(UPGRADES, 4, "Concat")
def _state_concat_axis(site: Site) -> None:
    site.set("axis", site.get("axis", 1))


@step(UPGRADES, 5, "Reshape")
def _shape_as_input(site: Site) -> None:
    site.set_input(1, site.constant("shape", site.pop("shape", [])))


@step(UPGRADES, 6, "Cast")
def _number_the_type(site: Site) -> None:
    name = str(site.get("to")).upper()
    require(name in TensorProto.DataType.DESCRIPTOR.values_by_name, f"its type {name} is unknown")
    site.set("to", TensorProto.DataType.Value(name))


@step(UPGRADES, 6, "Selu")
def _keep_rounded_defaults(site: Site) -> None:
    site.set("alpha", site.get("alpha", 1.6732))
    site.set("gamma", site.get("gamma", 1.0507))


@step(UPGRADES, 6, "Tile")
@step(UPGRADES, 9, "Scan")
def _redefined(site: Site) -> None:
    raise RefusalError(f"the operator was redefined in opset {site.version}")


@step(UPGRADES, 7, *_ARITHMETIC, *_LOGIC)
def _broadcast_like_numpy(site: Site) -> None:
    broadcast, axis = site.pop("broadcast"), site.pop("axis")
    if broadcast and axis is not None:
        _align_second_input(site, axis + site.rank() if axis < 0 else axis)


@step(UPGRADES, 7, "PRelu")
def _slope_per_channel(site: Site) -> None:
    if site.rank(1) == 1 and site.scope.shape(site.input(1)) != [1]:
        _align_second_input(site, 1)


def _align_second_input(site: Site, axis: int) -> None:
    if axes := list(range(site.rank(1), site.rank(0) - axis)):
        site.set_input(1, site.prepend("Unsqueeze", site.input(1), axes=axes))


@step(UPGRADES, 7, "Gemm", "GRU", "LSTM", "RNN")
def _drop_hints(site: Site) -> None:
    site.drop("broadcast", "output_sequence")


@step(UPGRADES, 7, "BatchNormalization", "Dropout")
def _drop_is_test(site: Site) -> None:
    require(site.pop("is_test"), "it is in training mode")


@step(UPGRADES, 7, "Upsample")
def _list_scales(site: Site) -> None:
    site.set("scales", [1.0, 1.0, site.pop("height_scale", 1.0), site.pop("width_scale", 1.0)])
    if site.get("mode") == "bilinear":
        site.set("mode", "linear")


@step(UPGRADES, 9, "BatchNormalization")
def _drop_spatial(site: Site) -> None:
    require(site.pop("spatial", 1), "it has statistics for each element (spatial=0)")


@step(UPGRADES, 9, "Upsample")
def _scales_as_input(site: Site) -> None:
    site.move_to_input("scales", 1, np.float32)


@step(UPGRADES, 10, "Upsample")
def _upsample_to_resize(site: Site) -> None:
    site.node.op_type = "Resize"
    if site.into.opset > 10:
        _resize_asymmetrically(site, "floor")  # Upsample never shrinks.
        site.version = 11


@step(UPGRADES, 10, "Slice")
def _bounds_as_inputs(site: Site) -> None:
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        site.move_to_input(name, index)


@step(UPGRADES, 10, "TopK")
def _count_as_input(site: Site) -> None:
    site.set_input(1, site.constant("k", [site.pop("k", 0)]))


@step(UPGRADES, 10, "Dropout")
def retype_mask(site: Site) -> None:
    """The mask has the type of the data before opset 10, and is boolean from then on."""
    require_unread_mask(site)
    for mask in filter(None, site.node.output[1:]):
        for value in site.into.body.value_info:
            if value.name == mask:
                element = TensorProto.BOOL if site.version >= 10 else site.element_type()
                value.type.tensor_type.elem_type = element


def require_unread_mask(site: Site) -> None:
    """Only opset 12 says what the mask holds at inference. Before, onnxruntime gives zeros."""
    masks = filter(None, site.node.output[1:])
    require(not any(mask in site.scope.facts.read_values for mask in masks), "its mask is used")


@step(UPGRADES, 11, "Clip")
def _limits_as_inputs(site: Site) -> None:
    for index, (name, default) in enumerate((("min", -FLOAT_MAX), ("max", FLOAT_MAX)), 1):
        if site.attribute(name) is None and site.element_type() == TensorProto.DOUBLE:
            site.set(name, default)  # An absent input is the limit of double, not of float.
        _move_to_typed_input(site, name, index)


@step(UPGRADES, 11, "Pad")
def _pads_as_input(site: Site) -> None:
    site.move_to_input("pads", 1)
    if not site.is_parameter("value") and str(site.get("value")) == "0.0":
        site.drop("value")
    _move_to_typed_input(site, "value", 2)


def _move_to_typed_input(site: Site, name: str, index: int) -> None:
    """Turn a float attribute into an input with the element type of the first input."""
    if site.attribute(name) is None:
        return
    element = site.element_type()
    if element in helper.get_all_tensor_dtypes() and not site.is_parameter(name):
        value = site.constant(name, site.get(name), helper.tensor_dtype_to_np_dtype(element))
    else:
        require(site.into.opset >= 15, "the type of its input is unknown; opset 15 would do")
        value = site.prepend("CastLike", site.attribute_value(name, np.float32), site.input(0))
    site.set_input(index, value)
    site.drop(name)


@step(UPGRADES, 11, "Scatter")
def _rename_scatter(site: Site) -> None:
    site.node.op_type = "ScatterElements"


@step(UPGRADES, 11, "Resize")
def _state_coordinates(site: Site) -> None:
    # Opset 10 leaves the rounding open. onnxruntime rounds up on just the axes that shrink.
    scales = site.scope.constant(site.input(1))
    if site.get("mode", "nearest") != "nearest" or (scales is not None and (scales >= 1).all()):
        _resize_asymmetrically(site, "floor")
        return
    if scales is None or (scales > 1).any():
        one = site.constant("one", 1, np.float32)
        grown = site.prepend(
            "Resize",
            site.input(0),
            _no_region(site),
            site.prepend("Max", site.input(1), one),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        site.set_input(0, grown)
        site.set_input(1, site.prepend("Min", site.input(1), one))
    _resize_asymmetrically(site, "ceil")


def _resize_asymmetrically(site: Site, rounding: str) -> None:
    site.node.input.insert(1, _no_region(site))
    site.set("coordinate_transformation_mode", "asymmetric")
    if site.get("mode", "nearest") == "nearest":
        site.set("nearest_mode", rounding)


def _no_region(site: Site) -> str:
    return "" if site.into.opset >= 13 else site.constant("roi", [], np.float32)


@step(UPGRADES, 12, "Dropout")
def _ratio_as_input(site: Site) -> None:
    require_unread_mask(site)
    site.move_to_input("ratio", 1, np.float32)


@step(UPGRADES, 13, "Resize")
def _omit_empty_scales(site: Site) -> None:
    mode = "tf_half_pixel_for_nn"
    require(site.get("coordinate_transformation_mode") != mode, f"opset 13 removed {mode}")
    if site.input(3):
        sizes = site.scope.constant(site.input(3))
        site.set_input(3 if sizes is not None and sizes.size == 0 else 2, "")


@step(UPGRADES, 13, "Squeeze", "Unsqueeze", "ReduceSum")
@step(UPGRADES, 18, *REDUCTIONS_OF_18)
def _axes_as_input(site: Site) -> None:
    site.move_to_input("axes", 1)


@step(UPGRADES, 13, "Split")
def _sizes_as_input(site: Site) -> None:
    if not site.is_parameter("split") and not site.get("split"):
        site.drop("split")
    site.move_to_input("split", 1)


@step(UPGRADES, 13, "MeanVarianceNormalization")
def _state_axes(site: Site) -> None:
    if site.attribute("axes") is None:  # ONNX's checker rejects the node without.
        site.set("axes", [0, 2, 3])


@step(UPGRADES, 13, *SOFTMAXES)
def _normalise_one_axis(site: Site) -> None:
    """Until opset 13 these work on the axis and all that follow it, taken as one."""
    if not site.is_parameter("axis") and ends_at_axis(site, axis := site.get("axis", 1)):
        site.set("axis", axis)
        return
    data = site.input(0)
    axis = site.attribute("axis")
    site.set_input(0, site.prepend("Flatten", data, axis=1 if axis is None else axis))
    site.set("axis", -1)
    literal: dict[str, Any] = {"allowzero": 1} if site.into.opset >= 14 else {}
    site.append("Reshape", site.prepend("Shape", data), **literal)


def ends_at_axis(site: Site, axis: int) -> bool:
    """Whether every dimension of the first input after `axis` is 1, or the input is empty."""
    if axis == -1:
        return True
    shape = site.scope.shape(site.input(0))
    if shape is None:
        return site.scope.rank(site.input(0)) == axis + 1
    return 0 in shape or all(size == 1 for size in shape[axis:][1:])


@step(UPGRADES, 14, "BatchNormalization")
def require_inference(site: Site) -> None:
    require(not any(site.node.output[1:]), "it is in training mode, whose outputs differ there")
    del site.node.output[1:]


@step(UPGRADES, 16, "RoiAlign")
def _keep_pixel_offset(site: Site) -> None:
    site.set("coordinate_transformation_mode", "output_half_pixel")


@step(UPGRADES, 18, "Split")
def _count_outputs(site: Site) -> None:
    if not site.input(1):
        del site.node.input[1:]
        site.set("num_outputs", len(site.node.output))


@step(UPGRADES, 19, "AveragePool")
def _pad_to_one_window(site: Site) -> None:
    if not pools.counts_an_overhang(site):
        return
    axes = pools.pooled_axes(site)
    if all(axis.size is not None for axis in axes if axis.overhang):
        site.drop("auto_pad")
        site.set("pads", [a.before for a in axes] + [a.after + a.overhang for a in axes])
        return
    least = [0, 0, *(axis.reach - axis.before - axis.after for axis in axes)]
    zeros = site.constant("zeros", [0] * len(least))
    lack = site.prepend("Sub", site.constant("window", least), site.prepend("Shape", site.input(0)))
    # An input that lacks a stride or more has no window, before or after.
    strides = site.constant("strides", [1, 1, *(axis.stride for axis in axes)])
    has_window = site.prepend("Less", lack, strides)
    ends = site.prepend("Where", has_window, site.prepend("Max", lack, zeros), zeros)
    pads = site.prepend("Concat", zeros, ends, axis=0)
    site.set_input(0, site.prepend("Pad", site.input(0), pads))


@step(UPGRADES, 20, "DFT")
def _axis_as_input(site: Site) -> None:
    if site.attribute("axis") is None:
        site.set("axis", 1)
    site.move_to_input("axis", 2)


@step(UPGRADES, 20, "GridSample")
def _rename_modes(site: Site) -> None:
    if mode := site.get("mode"):
        site.set("mode", mode.removeprefix("bi"))


@step(UPGRADES, 21, "GroupNormalization")
def _scale_each_channel(site: Site) -> None:
    """Scale and bias have an element for each group in opset 18, and for each channel in 21."""
    shape = site.scope.shape(site.input(0)) or []
    channels = shape[1] if len(shape) > 1 else None
    for index, role in ((1, "scale"), (2, "bias")):
        name = site.input(index)
        value = site.scope.constant(name)
        if channels and value is not None and value.size:
            repeated = site.constant(role, value.repeat(channels // value.size), value.dtype)
        else:
            size = site.prepend("Shape", site.input(0), start=1, end=2)
            repeats = site.prepend("Div", size, site.prepend("Shape", name))
            column = site.prepend("Reshape", name, site.constant("column", [-1, 1]))
            table = site.prepend("Expand", column, repeats)
            repeated = site.prepend("Reshape", table, site.constant("flat", [-1]))
        site.set_input(index, repeated)
    if site.element_type() == TensorProto.DOUBLE:
        site.set("stash_type", TensorProto.DOUBLE)


@step(UPGRADES, 25, "Attention")
def require_unread_causal_scores(site: Site) -> None:
    """Up to opset 24 onnxruntime gives hidden scores as the lowest number, and then as -inf."""
    if any(scores in site.scope.facts.read_values for scores in filter(None, site.node.output[3:])):
        is_masked = site.get("is_causal") and site.get("qk_matmul_output_mode") == 2
        require(not is_masked, "its causally masked scores are used, which differ there")


@step(UPGRADES, 29, "HammingWindow")
def _keep_coefficients(site: Site) -> None:
    for name, value in HAMMING_17.items():
        site.set(name, value)
