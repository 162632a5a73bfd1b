"""Rule text and meanings, run on tensors whose sizes and elements are formulas."""
