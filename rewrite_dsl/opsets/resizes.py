"""Resize in the opsets before 11, which know one way to place samples, and Upsample before 10."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.opsets.node_conversion import NodeConversion, require


def to_opset_10(edit: NodeConversion) -> None:
    coordinates = edit.pop("coordinate_transformation_mode", "half_pixel")
    require(coordinates == "asymmetric", f"its coordinates are {coordinates}, not asymmetric")
    mode, rounding = edit.get("mode", "nearest"), edit.pop("nearest_mode", "round_prefer_floor")
    require(mode in ("nearest", "linear"), f"its mode {mode} does not exist there")
    scales = edit.constant("scales", _whole_scales(edit), np.float32) if edit.input(3) else None
    if mode == "nearest":
        # onnxruntime's Resize 10 rounds up on just the axes that shrink.
        factors = _whole_scales(edit) if scales else edit.constant_input(2)
        old = {"floor": factors >= 1, "ceil": factors <= 1}.get(rounding, factors == 1)
        require(old.all(), f"it rounds by {rounding}, which these scales do not there")
    edit.node.input[1:] = [scales or edit.input(2)]
    edit.drop("cubic_coeff_a", "extrapolation_value")  # Other modes read these.


def to_upsample(edit: NodeConversion) -> None:
    scales = edit.constant_input(1)
    require((scales >= 1).all(), "it shrinks its input, which Upsample cannot")
    edit.node.op_type = "Upsample"


def _whole_scales(edit: NodeConversion) -> NDArray[Any]:
    """The scales that its sizes stand for. A fraction could round to another size."""
    sizes, shape = edit.constant_input(3), edit.scope.shape(edit.input(0)) or []
    fixed = [size for size in shape if isinstance(size, int) and size > 0]
    is_whole = len(shape) == len(fixed) == sizes.size and not (sizes % fixed).any()
    require(is_whole, "its sizes are not known to be multiples of its input's")
    return np.asarray(sizes // np.array(fixed))
