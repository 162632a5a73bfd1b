"""Text to checked rules. Nothing here imports onnx."""
