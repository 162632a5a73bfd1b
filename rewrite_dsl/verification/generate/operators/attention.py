"""Fused attention and rotary embeddings, for rules that build on an earlier fusion."""

from __future__ import annotations

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.layout import divisors
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape

_SCALES = (0.5, 1.0, 0.125, 2.0)


def _heads(n: NodeDraft, name: str, shape: Shape, count: str) -> tuple[int, int, int]:
    """The heads, length and head size of `[B, H, S, D]`, or of `[B, S, H * D]` with `count`."""
    if len(shape) == 4:
        n.operand(count, lambda: None)
        return shape[1], shape[2], shape[3]
    heads = n.number(count, divisors(shape[2]))
    if not heads or shape[2] % heads:
        raise n.fail(f"needs `{count}` to divide the width of `{name}`")
    return heads, shape[1], shape[2] // heads


def _laid_out(rank: int, batch: int | None, heads: int, length: int | None, size: int) -> Partial:
    return (batch, heads, length, size) if rank == 4 else (batch, length, heads * size)


def _query(n: NodeDraft, name: str, count: str, rank: int) -> Shape:
    want = n.want if len(n.want or ()) == rank else None
    heads = n.given(count) or (want and rank == 4 and want[1]) or n.pick((2, 1, 4, 3, 6))
    like = _laid_out(rank, want[0] if want else None, heads, want[-2] if want else None, n.size(1))
    return n.tensor(name, like, least=3)


def _mask(n: NodeDraft, name: str, batch: int, heads: int, length: int, total: int) -> None:
    like = (n.pick((batch, 1)), n.pick((heads, 1)), length, total)
    got = n.tensor(name, like[n.pick((0, 0, 0, 1, 2)) :] if n.op == "Attention" else like)
    # Neither inference nor the operator's definition checks this, which the specification demands.
    scores = (batch, heads, length, total)
    if len(got) > 4 or any(a > max(b, 1) for a, b in zip(got[::-1], scores[::-1], strict=False)):
        raise n.fail("needs a mask that is no larger than its scores")


@proposes("Attention")
def attention(n: NodeDraft) -> None:
    counted = n.has("q_num_heads") and (n.given("q_num_heads") or n.chance(0.5))
    rank = len(n.peek("Q") or n.want or ()) or (3 if counted else 4)
    q = _query(n, "Q", "q_num_heads", rank)
    heads, length, size = _heads(n, "Q", q, "q_num_heads")
    shared = n.given("kv_num_heads") or n.pick((heads, heads, *divisors(heads)))
    k = n.tensor("K", _laid_out(len(q), q[0], shared, None, size), least=3)
    if len(k) == 3:
        n.number("kv_num_heads", [k[2] // size])
    shared, new, _ = _heads(n, "K", k, "kv_num_heads")
    wide = n.want[-1] if n.want and len(q) == 4 else None
    v = n.tensor("V", _laid_out(len(q), q[0], shared, new, wide or n.pick((size, n.size(1)))))
    past = n.tensor("past_key", (q[0], shared, None, size))
    n.outputs = max(n.outputs, 3 if past else 1)  # the kernel reads a cache only if it writes one
    past = past[2:3] or (0,)
    n.tensor("past_value", (q[0], shared, *past, v[-1] if len(v) == 4 else v[-1] // shared))
    _mask(n, "attn_mask", q[0], heads, length, past[0] + new)
    n.array("nonpad_kv_seqlen", q[:1], lambda _: n.between(1, new))
    n.number("scale", _SCALES)
    n.number("softcap", (0.0, 0.0, 0.0, 2.0))
    n.number("qk_matmul_output_mode", (0,))
    if (k[0], *v[:-1]) != (q[0], *k[:-1]) or heads % shared or (len(k) == 4 and k[3] != size):
        raise n.fail("needs queries, keys and values that agree")


@proposes("com.microsoft.MultiHeadAttention")
def multi_head_attention(n: NodeDraft) -> None:
    q = _query(n, "query", "num_heads", 3)
    heads, length, size = _heads(n, "query", q, "num_heads")
    if not (n.has("key") and n.has("value")):
        raise n.fail("has no CPU kernel for a packed query")
    rank = len(n.peek("key") or ()) or n.pick((3, 3, 4))
    k = n.tensor("key", _laid_out(rank, q[0], heads, None, size), least=3)
    v = n.tensor("value", _laid_out(len(k), q[0], heads, k[-2], n.pick((size, n.size(1)))), least=3)
    wide = v[-1] if len(v) == 4 else v[-1] // heads
    n.tensor("bias", (heads * (2 * size + wide),))
    past = n.tensor("past_key", (q[0], heads, None, size))[2:3] or (0,)
    n.outputs = max(n.outputs, 3 if n.has("past_key") else 1)
    n.tensor("past_value", (q[0], heads, *past, wide))
    n.array("key_padding_mask", (q[0], past[0] + k[-2]), lambda _: n.pick((1, 1, 0)))
    _mask(n, "attention_bias", q[0], heads, length, past[0] + k[-2])
    n.number("scale", _SCALES)
    n.number("mask_filter_value", (-10000.0, -100.0))


@proposes("com.microsoft.Attention")
def packed_attention(n: NodeDraft) -> None:
    batch, length, width = n.tensor("input", (None,) * 3)
    heads = n.number("num_heads", (2, 1, 3))
    size = heads * n.size(1)
    widths = n.ints("qkv_hidden_sizes", lambda: [size, size, heads * n.size(1)], [size] * 3)
    total = n.tensor("weights", (width, sum(widths)))[-1]
    n.tensor("bias", (total,))
    like = (batch, length, length)[: n.pick((2, 1, 3))]
    n.array("mask_index", like, lambda at: n.pick((1, 1, 0)) if at[1:] else n.between(0, length))
    _mask(n, "attention_bias", batch, heads, length, length)
    n.number("scale", _SCALES)
    n.number("mask_filter_value", (-10000.0, -100.0))
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        n.operand(name, lambda: None)


@proposes("ms.GroupQueryAttention")
def group_query_attention(n: NodeDraft) -> None:
    """A first prompt, which may be padded, or further tokens. The cache may have room to spare."""
    shared = n.number("kv_num_heads", (1, 2))
    heads, depth = n.number("num_heads", (shared, 2 * shared)), n.pick((16, 32))
    rotates = n.number("do_rotary", (int(n.has("cos_cache")),))
    width = depth * (heads if n.has("key") else heads + 2 * shared)
    batch, length, _ = n.tensor("query", (n.pick((1, 2)), n.pick((1, 3, 2)), width))
    for name in ("key", "value"):
        n.tensor(name, (batch, length, shared * depth))
    before = n.pick((2, 0, 3)) if n.has("past_key") and 1 in (batch, length) else 0
    room = before + n.pick((0, 0, length + 1))
    for name in ("past_key", "past_value"):
        n.tensor(name, (batch, shared, room, depth))
    total = before + length
    n.array("seqlens_k", (batch,), lambda _: n.between(length - 1 if before else 0, total - 1))
    n.array("total_sequence_length", (), lambda _: total)
    table = (total + room + 1, n.pick((depth // 2, 8))) if rotates else (1, 8)
    n.tensor("sin_cache", n.tensor("cos_cache", table))
    n.number("local_window_size", (-1, -1, 1, 2))
    n.number("scale", (*_SCALES, 0.0))
    n.number("softcap", (0.0, 0.0, 2.0))
    n.number("smooth_softmax", (-1, 0))
    n.number("rotary_interleaved", (0, 1))


@proposes("RotaryEmbedding com.microsoft.RotaryEmbedding")
def rotary_embedding(n: NodeDraft) -> None:
    data = n.schema.inputs[0].name
    rank = len(n.peek(data) or n.want or ()) or (n.pick((4, 3)) if n.has("num_heads") else 4)
    like = _laid_out(rank, None, n.given("num_heads") or n.size(1), None, 2 * n.size(1))
    if n.want and len(n.want) == rank:
        like = tuple(own if size is None else size for size, own in zip(n.want, like, strict=True))
    shape = n.tensor(data, like, least=3)
    _, length, size = _heads(n, data, shape, "num_heads")
    turned = n.number("rotary_embedding_dim", (0, *range(2, size + 1, 2))) or size
    positions = length + n.pick((0, 3))
    n.array("position_ids", (shape[0], length), lambda _: n.between(0, positions - 1))
    rows = (positions,) if n.has("position_ids") else (shape[0], length)
    if n.tensor("sin_cache", n.tensor("cos_cache", (*rows, turned // 2)))[-1] * 2 != turned:
        raise n.fail("needs an angle for each pair of elements")
    n.number("interleaved", (0, 1))
    for name in ("scale", "is_packed_batching"):
        n.operand(name, lambda: None)
