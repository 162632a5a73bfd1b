"""Converting a model from one opset of the standard operators to another.

Each node is edited in place, so whatever a conversion does not concern stays as it was.
onnx.version_converter rebuilds the model instead, and loses or breaks parts of it on the way.
"""

from rewrite_dsl.opsets.convert import convert_opset, describe, refused_nodes

__all__ = ["convert_opset", "describe", "refused_nodes"]
