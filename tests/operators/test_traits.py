from collections import Counter

from rewrite_dsl.operators import schemas, traits


def test_an_operator_has_one_row_and_exists():
    names = Counter(op for operators, _ in traits.ROWS for op in operators)
    assert [op for op, count in names.items() if count > 1] == []
    assert set(names) <= set(schemas.operator_names())


def test_every_word_in_the_table_is_a_trait():
    """A misspelled one would leave its operators out of a set, and nothing else would tell."""
    sets = [members for members in vars(traits).values() if isinstance(members, frozenset)]
    for word in {word for _, words in traits.ROWS for word in words}:
        having = {op for operators, words in traits.ROWS if word in words for op in operators}
        assert having in sets or word in ("exact", "ieee"), word
