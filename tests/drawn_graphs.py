"""`RandomGraph` as a Hypothesis strategy. Each choice is a draw, so a failing graph shrinks."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.random_graphs import RandomGraph

# Building a graph runs each node on onnxruntime, which Hypothesis finds too slow.
seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)


class Draws:
    """The methods of `random.Random` that a graph uses. `st.randoms()` seldom gives even odds."""

    def __init__(self, draw):
        self._draw = draw

    def randrange(self, start, stop=None):
        start, stop = (0, start) if stop is None else (start, stop)
        return self._draw(st.integers(start, stop - 1))

    def randint(self, low, high):
        return self.randrange(low, high + 1)

    def random(self):
        return self.randrange(100) / 100

    def choice(self, options):
        return options[self.randrange(len(options))]

    def sample(self, items, count):
        rest = list(items)
        return [rest.pop(self.randrange(len(rest))) for _ in range(count)]

    def shuffle(self, items):
        items[:] = self.sample(items, len(items))


@st.composite
def graphs(draw, steps=12, **options):
    draws = Draws(draw)
    # Nearly always all the steps, and fewer only as a failure shrinks.
    return RandomGraph(draws, min(steps, draws.randrange(100)), **options)
