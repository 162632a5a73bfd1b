"""LSTM, GRU and RNN."""

from __future__ import annotations

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.values import Shape

# The gates, and the activations of one direction.
_CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
_ACTIVATIONS = ("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "LeakyRelu")


@proposes(" ".join(_CELLS))
def recurrence(n: NodeDraft) -> None:
    gates, functions = _CELLS[n.op]
    n.number("layout", (0,))  # onnxruntime runs no other
    ways = 1 + (n.number("direction", ("forward", "reverse", "bidirectional")) == "bidirectional")
    # The states come first: a pattern that computes one leaves its shape less free than a leaf's.
    state: Shape = (ways, n.size(1), n.given("hidden_size") or n.size(1))
    for name in ("initial_h", "initial_c")[: 1 + (n.op == "LSTM")]:
        state = n.tensor(name, state, least=3) or state
    _, batch, hidden = state
    n.add_required("hidden_size", hidden)
    steps, _, width = n.tensor("X", (n.size(1), batch, n.size(1)), least=3)
    n.tensor("W", (ways, gates * hidden, width))
    n.tensor("R", (ways, gates * hidden, hidden))
    n.tensor("B", (ways, 2 * gates * hidden))
    n.array("sequence_lens", (batch,), lambda _: n.between(0, steps))
    if n.op == "LSTM":
        n.tensor("P", (ways, 3 * hidden))
    count = ways * functions
    n.operand("activations", lambda: [n.pick(_ACTIVATIONS) for _ in range(count)])
    for name in ("activation_alpha", "activation_beta"):
        n.operand(name, lambda: [n.pick((0.5, 0.2, 0.1)) for _ in range(count)])
    n.number("clip", (1.0, 0.5, 3.0))
