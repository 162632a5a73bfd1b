"""Text cases: a small model, the rules that must fire on it, and the graph that results."""
