"""Inference for the operators of `ai.onnx.ml` that ONNX has none for, or not onnxruntime's."""

from __future__ import annotations

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Facts, NodeView, infers


def _rows(view: NodeView) -> Dim:
    """A vector is one row."""
    return view.shape()[0] if len(view.shape()) > 1 else 1


@infers("ml.Binarizer ml.Imputer ml.Normalizer ml.Scaler")
def _same_shape(view: NodeView) -> Facts:
    return Facts(0, view.input().shape)


@infers("ml.LinearRegressor ml.SVMRegressor")
def _regressor(view: NodeView) -> Facts:
    return Facts(0, (_rows(view), view.operand("targets") if "Linear" in view.node.op else 1))


@infers("ml.FeatureVectorizer")
def _joined(view: NodeView) -> Facts:
    return Facts(0, (_rows(view), sum(view.integers("inputdimensions"))))


@infers("ml.ArrayFeatureExtractor")
def _extracted(view: NodeView) -> Facts:
    return Facts(0, (*(view.shape()[:-1] or (1,)), dims.product(view.shape(1))))
