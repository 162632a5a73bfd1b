"""What a node must change to mean the same at the previous version of its operator.

Whatever the older schema cannot say is refused after each step, so a version needs a step only
if something can be carried over, or if the meaning changed in a way that schemas do not show.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from rewrite_dsl.graph.opsets import pools, upgrades
from rewrite_dsl.graph.opsets.facts import constant_value
from rewrite_dsl.graph.opsets.site import RefusalError, Site, Steps, require, step
from rewrite_dsl.graph.opsets.upgrades import FLOAT_MAX, HAMMING_17, REDUCTIONS_OF_18, SOFTMAXES

DOWNGRADES: Steps = {
    ("Dropout", 10): upgrades.retype_mask,
    ("BatchNormalization", 14): upgrades.require_inference,
    ("Attention", 25): upgrades.require_unread_causal_scores,
}

_INTEGERS = {value for name, value in TensorProto.DataType.items() if "INT" in name}
_NEW_CHOICES = {
    "Pad": ("mode", ("wrap",)),
    "Resize": ("coordinate_transformation_mode", ("half_pixel_symmetric",)),
    "ScatterElements": ("reduction", ("max", "min")),
    "ScatterND": ("reduction", ("max", "min")),
}


@step(DOWNGRADES, 8, "Max", "Min", "Mean", "Sum")
def _require_equal_shapes(site: Site) -> None:
    first, *others = map(site.scope.shape, site.node.input)
    is_fixed = first is not None and None not in first
    require(all(is_fixed and shape == first for shape in others), "it may broadcast its inputs")


@step(DOWNGRADES, 9, "Scan")
@step(DOWNGRADES, 11, "If", "Loop", "Scan", "Resize")
def _redefined(site: Site) -> None:
    raise RefusalError(f"the operator was redefined in opset {site.version + 1}")


@step(DOWNGRADES, 10, "Slice")
def _bounds_as_attributes(site: Site) -> None:
    steps = site.take_input(4)
    require(steps is None or (steps == 1).all(), "it has steps")
    for index, name in ((3, "axes"), (2, "ends"), (1, "starts")):
        _move_to_attribute(site, index, name)
    _count_axes_from_the_front(site)


@step(DOWNGRADES, 10, "TopK")
def _count_as_attribute(site: Site) -> None:
    site.set("k", _take_scalar(site, 1, 0))


@step(DOWNGRADES, 11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", "TopK")
@step(DOWNGRADES, 11, "Squeeze", "Unsqueeze", "ReduceSum", *REDUCTIONS_OF_18, *SOFTMAXES)
def _count_axes_from_the_front(site: Site) -> None:
    if (axis := site.get("axis", 0)) < 0:
        site.set("axis", axis + site.rank())
    if any(axis < 0 for axis in site.get("axes", [])):
        axes = site.get("axes")
        rank = site.rank() + (len(axes) if site.node.op_type == "Unsqueeze" else 0)
        site.set("axes", [axis + rank if axis < 0 else axis for axis in axes])


@step(DOWNGRADES, 11, "Gather")
def _require_forward_indices(site: Site) -> None:
    require((site.constant_input(1) >= 0).all(), "it has negative indices")


@step(DOWNGRADES, 11, "OneHot")
def _require_forward_classes(site: Site) -> None:
    require(
        (site.constant_input(0) >= 0).all() and site.get("axis", -1) >= -1,
        "it counts from the back",
    )


@step(DOWNGRADES, 11, "Slice")
def _require_forward_axes(site: Site) -> None:
    if (
        site.into.opset == 10
        and site.input(3)
        and (axes := site.constant_input(3)).min(initial=0) < 0
    ):
        site.set_input(3, site.constant("axes", axes % site.rank(), axes.dtype))


@step(DOWNGRADES, 11, "Clip")
def _limits_as_attributes(site: Site) -> None:
    is_open = not (site.input(1) and site.input(2))
    require(not is_open or site.element_type() != TensorProto.DOUBLE, "it lacks a limit")
    site.set("max", _take_float(site, 2, FLOAT_MAX))
    site.set("min", _take_float(site, 1, -FLOAT_MAX))
    require(site.get("min") <= site.get("max"), "its minimum exceeds its maximum")


@step(DOWNGRADES, 11, "Pad")
def _pads_as_attribute(site: Site) -> None:
    site.set("value", _take_float(site, 2, 0.0))
    _move_to_attribute(site, 1, "pads")


@step(DOWNGRADES, 11, "Gemm")
def _give_a_bias(site: Site) -> None:
    if not site.input(2):
        require(site.element_type() == TensorProto.FLOAT, "it has no bias")
        site.set_input(2, site.constant("bias", [0], np.float32))
        site.drop("beta")


@step(DOWNGRADES, 12, "Constant")
def _value_as_tensor(site: Site) -> None:
    if isinstance(value := constant_value(site.node), np.ndarray):
        del site.node.attribute[:]
        site.set("value", site.scope.facts.model.hold(value, ""))


@step(DOWNGRADES, 12, "Dropout")
def _ratio_as_attribute(site: Site) -> None:
    upgrades.require_unread_mask(site)
    require(not _take_scalar(site, 2, False), "it is in training mode")
    ratio = site.scope.constant(site.input(1)) if site.input(1) else None
    if ratio is not None and ratio.size == 1:  # At inference it has no effect.
        site.set("ratio", float(ratio.item()))
    del site.node.input[1:]
    site.drop("seed")


@step(DOWNGRADES, 13, "Squeeze", "Unsqueeze")
def _axes_as_attribute(site: Site) -> None:
    _move_to_attribute(site, 1, "axes")


@step(DOWNGRADES, 13, "ReduceSum")
@step(DOWNGRADES, 18, *REDUCTIONS_OF_18)
def _reduced_axes_as_attribute(site: Site) -> None:
    _move_to_attribute(site, 1, "axes")
    site.drop("noop_with_empty_axes" if site.get("axes") else "axes")


@step(DOWNGRADES, 13, "Split")
def _sizes_as_attribute(site: Site) -> None:
    _move_to_attribute(site, 1, "split")


@step(DOWNGRADES, 13, *SOFTMAXES)
def _normalise_the_last_axis(site: Site) -> None:
    axis = site.get("axis", -1)
    if not upgrades.ends_at_axis(site, axis):
        order = list(range(site.rank()))
        require(-len(order) <= axis < len(order), "its axis is out of range")
        order[axis], order[-1] = order[-1], order[axis]
        site.set_input(0, site.prepend("Transpose", site.input(0), perm=order))
        site.append("Transpose", perm=order)
        axis = len(order) - 1
    site.set("axis", axis)


@step(DOWNGRADES, 13, "Resize")
def _give_empty_inputs(site: Site) -> None:
    for index in (1, 2):
        if not site.input(index):
            site.set_input(index, site.constant("empty", [], np.float32))


@step(DOWNGRADES, 13, "QuantizeLinear", "DequantizeLinear")
def _require_one_scale(site: Site) -> None:
    require(site.scope.shape(site.input(1)) in ([], [1]), "it may have a scale for each channel")
    site.drop("axis")


@step(DOWNGRADES, 14, "Reshape")
def _require_no_literal_zero(site: Site) -> None:
    if site.pop("allowzero"):
        shape = site.scope.constant(site.input(1))
        require(shape is not None and shape.all(), "its shape may hold a literal 0 (allowzero=1)")


@step(DOWNGRADES, 15, "Shape")
def _slice_the_shape(site: Site) -> None:
    start, end = site.pop("start", 0), site.pop("end")
    if start or end is not None:
        end = np.iinfo(np.int64).max if end is None else end
        require(site.into.opset >= 11, "it has a start or an end")
        site.append("Slice", site.constant("starts", [start]), site.constant("ends", [end]))


@step(DOWNGRADES, 16, "RoiAlign")
def _require_old_pixel_offset(site: Site) -> None:
    mode = site.pop("coordinate_transformation_mode")
    require(mode == "output_half_pixel", "it shifts its regions by half a pixel")


@step(DOWNGRADES, 18, "Split")
def _list_sizes(site: Site) -> None:
    if not (parts := site.pop("num_outputs")):
        return
    # The last part may be smaller from opset 18 on, and must not be before.
    sizes = dict(enumerate(shape := site.scope.shape(site.input(0)) or []))
    axis = site.get("axis", 0)
    size = sizes.get(axis + len(shape) if axis < 0 else axis)
    if size is None:
        raise RefusalError("its parts may be unequal, and the size that it splits is unknown")
    if size % parts:
        part = size // parts + 1
        sizes_of_parts = [part] * (parts - 1) + [size - part * (parts - 1)]
        if site.into.opset >= 13:
            site.set_input(1, site.constant("split", sizes_of_parts))
        else:
            site.set("split", sizes_of_parts)
            site.version = 12


@step(DOWNGRADES, 18, "ScatterElements", "ScatterND")
@step(DOWNGRADES, 19, "Pad", "Resize")
def _refuse_new_choices(site: Site) -> None:
    name, choices = _NEW_CHOICES[site.node.op_type]
    require(site.get(name) not in choices, f"its {name} {site.get(name)!r} does not exist there")


@step(DOWNGRADES, 18, "LpPool")
@step(DOWNGRADES, 10, "MaxPool")
def _drop_unit_dilations(site: Site) -> None:
    require(set(site.pop("dilations", [])) <= {1}, "it has dilations")


@step(DOWNGRADES, 19, "AveragePool")
def _count_what_fits(site: Site) -> None:
    _drop_unit_dilations(site)
    if pools.pads_itself(site):
        for size, reach, stride, *_ in pools.pooled_axes(site):
            rest = stride if size is None else (size - 1) % stride + 1
            require(rest <= reach, "its auto_pad may be negative, which onnxruntime refuses there")
    if pools.counts_an_overhang(site):
        require(not any(site.get("pads", [])), "its window may be larger than its padded input")
        site.drop("count_include_pad")


@step(DOWNGRADES, 19, "Cast", "CastLike", "QuantizeLinear")
def _drop_saturate(site: Site) -> None:
    site.drop("saturate")  # It concerns only types that are refused anyway.


@step(DOWNGRADES, 24, "Cast", "CastLike")
def _drop_round_mode(site: Site) -> None:
    site.drop("round_mode")  # Likewise.


@step(DOWNGRADES, 20, "DFT")
def _axis_as_attribute(site: Site) -> None:
    site.set("axis", _take_scalar(site, 2, -2))


@step(DOWNGRADES, 20, "GridSample")
def _rename_modes(site: Site) -> None:
    require(site.rank() == 4, "its input is not an image of two dimensions")
    if site.get("mode") in ("linear", "cubic"):
        site.set("mode", f"bi{site.get('mode')}")


@step(DOWNGRADES, 22, "AveragePool", "MaxPool")
def _require_same_windows(site: Site) -> None:
    """From opset 22 on, a window that would start beyond the input does not count."""
    if not site.get("ceil_mode"):
        return
    for size, reach, stride, before, after in pools.pooled_axes(site):
        if size is None:
            is_inside = stride + after <= reach
        else:
            is_inside = -((reach - size - before - after) // stride) * stride < size + before
        require(is_inside, "its last window may start beyond the input (ceil_mode=1)")


@step(DOWNGRADES, 24, "Attention")
def _require_whole_mask(site: Site) -> None:
    if site.input(3):
        mask, keys = (site.scope.shape(site.input(index)) or [None] for index in (3, 1))
        is_whole = mask[-1] is not None and keys[-2:-1] == mask[-1:] and not site.input(4)
        require(is_whole, "its mask may be shorter than its keys")


@step(DOWNGRADES, 28, "Mod")
def _require_old_remainder(site: Site) -> None:
    require(site.get("fmod") or site.element_type() in _INTEGERS, "it may floor floats (fmod=0)")


@step(DOWNGRADES, 29, "Gemm")
def _require_matrix(site: Site) -> None:
    require(site.rank() == 2, "its first input is not a matrix")


@step(DOWNGRADES, 29, "HammingWindow")
def _require_old_coefficients(site: Site) -> None:
    for name, value in HAMMING_17.items():
        require(site.pop(name) == value, f"its {name} is not the one that is fixed there")


def _move_to_attribute(site: Site, index: int, name: str) -> None:
    if (value := site.take_input(index)) is not None:
        site.set(name, value.reshape(-1).tolist())


def _take_scalar(site: Site, index: int, default: float) -> float:
    value = site.take_input(index)
    require(value is None or value.size == 1, "an input that must be a scalar is not")
    return default if value is None else value.item()


def _take_float(site: Site, index: int, default: float) -> float:
    value = float(_take_scalar(site, index, default))
    with np.errstate(over="ignore"):
        require(float(np.float32(value)) == value, f"{value} does not fit a float attribute")
    return value
