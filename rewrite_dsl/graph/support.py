"""What the opset converter asks of a runtime. `analysis.targets` has onnxruntime's answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto


class Support(Enum):
    NONE = auto()
    KERNEL = auto()
    DEFINITION = auto()  # It runs the nodes by which ONNX defines the operator.


Runtime = Callable[[str, int, Sequence[int], Sequence[int]], Support]
"""From an operator, an opset, and the element types of inputs and outputs, where 0 is any."""
