"""The operators of `ai.onnx.ml` that prepare features, and the linear regressor, on numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.operators.registry import Registry, names_in

Array = NDArray[Any]

BY_NUMPY: Registry[str, Callable[..., Any]] = Registry()


def _require(condition: object) -> None:
    if not condition:
        raise UnknownError("this variant is left to the runtime")


def _listed(view: NodeView, name: str, dtype: Any = np.float32) -> Array:
    _require(view.operand(name))
    return np.array(view.operand(name), dtype)


def _rows(x: Array) -> Array:
    _require(x.ndim in (1, 2))
    return np.atleast_2d(x)


@BY_NUMPY.register(names_in("ml.Scaler"))
def _scale(view: NodeView, x: Array) -> Any:
    rows = _rows(x) if x.dtype == np.float64 else _rows(x).astype(np.float32)
    return ((rows - _listed(view, "offset")) * _listed(view, "scale")).reshape(x.shape)


@BY_NUMPY.register(names_in("ml.Binarizer"))
def _binarize(view: NodeView, x: Array) -> Any:
    return x > view.operand("threshold")


@BY_NUMPY.register(names_in("ml.Normalizer"))
def _normalize(view: NodeView, x: Array) -> Any:
    rows = _rows(x).astype(np.float32)
    lengths = {"MAX": rows.max(1), "L1": abs(rows).sum(1), "L2": np.sqrt((rows * rows).sum(1))}
    length = lengths[view.operand("norm")][:, None]
    _require(np.all((length > 1e-15) & (length < 1e15)))
    return (rows / length).reshape(x.shape)


@BY_NUMPY.register(names_in("ml.Imputer"))
def _impute(view: NodeView, x: Array) -> Any:
    kind = "float" if x.dtype.kind == "f" else "int64"
    fills = _listed(view, f"imputed_value_{kind}s", x.dtype)
    return np.where(_rows(x) == view.operand(f"replaced_value_{kind}"), fills, x).reshape(x.shape)


@BY_NUMPY.register(names_in("ml.ArrayFeatureExtractor"))
def _extract(_view: NodeView, x: Array, indices: Array) -> Any:
    _require(indices.min() >= 0)
    return np.atleast_2d(x)[..., indices.ravel()]


@BY_NUMPY.register(names_in("ml.FeatureVectorizer"))
def _join(view: NodeView, *parts: Array) -> Any:
    _require([_rows(part).shape[1] for part in parts] == view.operand("inputdimensions"))
    return np.concatenate(list(map(_rows, parts)), 1)


@BY_NUMPY.register(names_in("ml.OneHotEncoder"))
def _encode(view: NodeView, x: Array) -> Any:
    hot = x.astype(np.int64)[..., None] == _listed(view, "cats_int64s", np.int64)
    _require(np.isin(hot.sum(-1), (0, 1) if view.operand("zeros") else 1).all())
    return hot


@BY_NUMPY.register(names_in("ml.LabelEncoder"))
def _relabel(view: NodeView, x: Array) -> Any:
    keys = _listed(view, "keys_floats" if x.dtype.kind == "f" else "keys_int64s", x.dtype).tolist()
    kind = "float" if view.operand("values_floats") else "int64"
    table = dict(zip(keys, view.operand(f"values_{kind}s"), strict=True))
    _require(len(table) == len(keys) and view.operand("default_tensor") is None)
    default = view.operand(f"default_{kind}")
    return np.reshape([table.get(key, default) for key in x.ravel().tolist()], x.shape)


@BY_NUMPY.register(names_in("ml.LinearRegressor"))
def _regress(view: NodeView, x: Array) -> Any:
    _require(view.operand("post_transform") == "NONE")
    weights = _listed(view, "coefficients", np.float64).reshape(view.operand("targets"), -1)
    intercepts = view.operand("intercepts") or [0.0] * len(weights)
    _require(len(intercepts) == len(weights))
    return _rows(x) @ weights.T + intercepts
