"""Models on disk and in memory, split into a small skeleton and weights that stay put."""

from rewrite_dsl.graph.storage.model import StoredModel, open_model

__all__ = ["StoredModel", "open_model"]
