"""Computing nodes whose inputs are all constant."""

from rewrite_dsl.folding.nodes import FOLDED, can_fold, fold, is_random, size_in_bytes

__all__ = ["FOLDED", "can_fold", "fold", "is_random", "size_in_bytes"]
