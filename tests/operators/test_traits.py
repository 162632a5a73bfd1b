from rewrite_dsl.operators import schemas, traits


def test_each_operator_exists():
    assert set(traits.BY_OPERATOR) <= set(schemas.operator_names())


def test_every_word_in_the_table_is_a_trait():
    """A misspelled one would leave its operators out of a set, and nothing else would tell."""
    sets = [members for members in vars(traits).values() if isinstance(members, frozenset)]
    for word in set().union(*traits.BY_OPERATOR.values()):
        having = {op for op, words in traits.BY_OPERATOR.items() if word in words}
        assert having in sets or word in ("exact", "ieee", "unordered_axes"), word
