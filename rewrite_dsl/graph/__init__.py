"""An ONNX model as a use-def graph: loading, scopes, the one way to edit it, and saving."""
