"""The one place that opens onnxruntime."""
