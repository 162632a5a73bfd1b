"""The changes to a model's inputs and outputs that come before a run."""
