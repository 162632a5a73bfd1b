from tests.support import rewritten


def test_a_sum_of_constants_is_an_input_with_a_fixed_type():
    rule = """rule P(x, inner: const int64[N], outer: const int64[N]) {
      match Pad(Pad(x, inner), outer)
      rewrite Pad(x, inner + outer)
    }"""
    model = """(float[2] x) => (float[6] y) <int64[2] a = {1, 0}, int64[2] b = {1, 2}> {
      t = Pad(x, a)
      y = Pad(t, b)
    }"""
    assert rewritten(model, rule).report.fired == {"P": 1}
