import importlib

import pytest

from rewrite_dsl.operators.registry import Registry


@pytest.mark.parametrize(
    ("module", "table"),
    [
        ("analysis.inference", "INFERENCES"),
        ("analysis.contents.emptiness", "_SIZED_FROM"),
        ("analysis.contents.finiteness", "_BOUNDS"),
        ("operators.traits", "BY_OPERATOR"),
        ("folding.nodes", "BY_NUMPY"),
        ("opsets.upgrades", "UPGRADES"),
        ("opsets.downgrades", "DOWNGRADES"),
        ("verification.generate.operators", "PROPOSALS"),
    ],
)
def test_an_operator_cannot_be_registered_twice(module, table):
    registry = getattr(importlib.import_module(f"rewrite_dsl.{module}"), table)
    key, first = next(iter(registry.items()))
    with pytest.raises(ValueError, match="registered twice"):
        registry.register([key])(print)
    assert registry[key] is first


def test_nor_can_it_be_listed_twice():
    with pytest.raises(ValueError, match="Add is registered twice"):
        Registry([("Add", 1), ("Sub", 2), ("Add", 3)])
