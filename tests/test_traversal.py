from graphlib import CycleError

import pytest

from rewrite_dsl.traversal import connected, post_order, sharing


def test_each_item_comes_once_depth_first_and_after_what_it_needs():
    needs = {"a": "bc", "b": "de", "c": "ef", "d": "", "e": "", "f": "", "g": "a"}
    assert "".join(post_order("aga", needs.get)) == "debfcag"


def test_depth_is_no_limit():
    assert list(post_order([5000], lambda n: [n - 1] if n else [])) == list(range(5001))


def test_a_cycle_is_named():
    with pytest.raises(CycleError) as caught:
        list(post_order("a", {"a": "b", "b": "c", "c": "b"}.get))
    assert caught.value.args[1] == "b"


def test_a_late_link_joins_two_groups():
    assert connected(["ab", "x", "cd", "", "db", "yy"]) == [list("cdab"), ["x"], ["y"]]
    assert sharing(["ab", "x", "cd", "", "db"], set) == [["ab", "cd", "db"], ["x"], [""]]
