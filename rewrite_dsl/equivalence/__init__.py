"""The one definition of "the same results"."""
