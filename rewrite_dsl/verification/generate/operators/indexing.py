"""Operators that pick, place or pad elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.elementwise import least_rank
from rewrite_dsl.verification.generate.operators.layout import opened, replaced
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.spelling import PlannedNode
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import SCALARS, Shape

_FAR = 2**63 - 1
_MANY_READERS = 10
_MOST_SKIPPED = 4096  # an input is made long enough for a given start up to this


def _span(n: NodeDraft, size: int, goal: int | None, step: int) -> tuple[int, int]:
    """A start and an end that select `goal` elements if they can, in any of their spellings."""
    most = math.ceil(size / abs(step))
    count = n.pick((most, n.between(0 if n.empties else 1, most), n.between(1, most)))
    count = min(most, count if goal is None else goal)
    length = max(0, (count - 1) * abs(step) + 1)
    low = n.pick((0, size - length, n.between(0, size - length)))
    high = low + length
    if step < 0:
        start = n.pick((high - 1, high - 1 - size, _FAR if high == size else high - 1))
        return start, n.pick((low - 1, low - 1 - size) if low else (-size - 1, -_FAR - 1))
    return _bounds(n, size, low, high)


def _bounds(n: NodeDraft, size: int, low: int, high: int) -> tuple[int, int]:
    """Any spelling of a forward slice."""
    starts = (low, low, low - size if low < size else low) + (
        (-_FAR - 1, -size - 1) if not low else ()
    )
    ends = (high, high, high - size) if high < size else (high, _FAR, _FAR, high + 1, 2**31 - 1)
    return n.pick(starts), n.pick(ends)


def _siblings(n: NodeDraft) -> list[PlannedNode]:
    return [
        step for step, name in n.step.operands["data"].uses if (step.op, name) == (n.op, "data")
    ]


def _room_for(count: int, like: Partial, spare: int) -> Partial:
    """A shape in which each of `count` readers can have its own part of any axis."""
    if count < _MANY_READERS:
        return tuple(max(size or 0, count + spare) for size in like[:3])
    return (count + spare,) * len(like[:2])


def _share(n: NodeDraft, size: int) -> range | None:
    """Like nodes that read one value mostly share an axis out, in any order. This one's part."""
    siblings = _siblings(n)
    draw = n.sketch.decisions.at(n.step.operands["data"].key, "shares")
    if not 1 < len(siblings) <= size or not draw.chance(0.8):
        return None
    spare = sorted(draw.between(0, size - len(siblings)) for _ in siblings[1:])
    cuts = [0, *(place + extra for place, extra in enumerate(spare, 1)), size]
    place = draw.shuffled(siblings).index(n.step)
    return range(cuts[place], cuts[place + 1])


def _reaching(n: NodeDraft, shape: Partial, axes: Any) -> Partial:
    """`shape`, made long enough to have an element at each start that the rule fixes."""
    starts = n.given("starts")
    if axes is None or starts is None:
        return shape
    for axis, start in zip(np.ravel(axes).tolist(), np.ravel(starts).tolist(), strict=False):
        if -len(shape) <= axis < len(shape) and (shape[axis] or 0) <= start < _MOST_SKIPPED:
            shape = replaced(shape, axis, start + n.size(1))
    return shape


@proposes("Slice")
def slice_(n: NodeDraft) -> None:
    count = n.length("starts", "ends", "axes", "steps")
    given = n.given("axes") if n.has("axes") else list(range(count or 1))
    least = least_rank(*np.ravel(given or [0]).tolist())
    like = n.want or n.any_shape(max(least, count or 1))
    if n.chance(0.75):
        cut = opened(like, given) or ()
        like = tuple(
            old if new else (old or n.size()) + n.pick((0, 1, 2, old or 3))
            for old, new in zip(like, cut, strict=True)
        )
    siblings = _siblings(n)
    if siblings[1:] and n.want is None:
        like = _room_for(len(siblings), like, spare=n.between(0, 2))
    shape = n.tensor("data", _reaching(n, like, given), least=max(least, count or 1))
    if not n.empties and n.sketch.strict and (longer := _reaching(n, shape, given)) != shape:
        raise n.needs("data", longer, "starts beyond its input")
    want = n.want if len(n.want or ()) == len(shape) else None
    differing = [axis for axis, size in enumerate(want or ()) if size not in (None, shape[axis])]
    count = n.length("starts", "ends", "axes", "steps")
    among = differing if differing and count in (None, len(differing)) else None
    count = count or len(among or ()) or min(len(shape), n.pick((1, 1, 1, 2, 2, 3)))
    axes = n.axes(len(shape), count, among, default=list(range(count)))
    steps = n.ints(
        "steps", lambda: [n.pick((1, 1, 1, 1, 2, -1, 3, -2)) for _ in axes], [1] * len(axes)
    )
    spans = [
        _span(n, shape[a], want[a] if want else None, s) for a, s in zip(axes, steps, strict=True)
    ]
    starts = n.given("starts")
    if siblings[1:] and starts is not None and steps == [1] and n.chance(0.85):
        # Slices that read one value share it out, each from where the last one ended.
        size, start = shape[axes[0]], int(np.ravel(starts)[0])
        low = min(size, max(0, start + size * (start < 0)))
        later = sum(step.outputs[0] not in n.sketch.tensors for step in siblings) - 1
        end = n.between(low + 1, size - later) if later or n.chance(0.3) else size
        spans = [(start, end if later or end < size else n.pick((size, _FAR)))]
    elif starts is None and steps == [1] and (share := _share(n, shape[axes[0]])):
        spans = [_bounds(n, shape[axes[0]], share.start, share.stop)]
    n.ints("starts", lambda: [start for start, _ in spans])
    n.ints("ends", lambda: [end for _, end in spans])


def _index(n: NodeDraft, size: int) -> int:
    return n.between(0, size - 1) - (size if n.opset >= 11 and n.chance(0.4) else 0)


def _check_range(n: NodeDraft, size: int) -> None:
    indices = n.node.operands["indices"].data
    if indices is not None and not np.all((indices >= -size) & (indices < size)):
        raise n.fail("has an index out of range")


@proposes("Gather")
def gather(n: NodeDraft) -> None:
    given, want, indices = n.given("axis") or 0, n.want, n.step.operands["indices"]
    is_bare = indices.is_number and not indices.constraints
    depth = 0 if is_bare else len(n.peek("indices") or range(n.pick((0, 1, 1, 2))))
    source = None
    if want is not None and -(rank := len(want) + 1 - depth) <= given < rank:
        source = (*want[: given % rank], None, *want[given % rank + depth :])
    least, readers = least_rank(given), len(_siblings(n))
    if readers > 1 and want is None and n.chance(0.8):
        spare = n.between(0, 3) if depth else 0
        source = n.any_shape(least, max(least, 4))
        given = (
            n.between(0, len(source) - 1) if n.given("axis") is None and n.has("axis") else given
        )
        source = replaced(source, given, readers + spare)
    shape = n.tensor("data", source, least=least)
    size = shape[axis := n.axis(len(shape), prefer=given % len(shape) if source else None)]
    like: Partial = n.pick(((), (), (1,), (None,), (None,), (size,), (None, None)))
    if (want := n.want) is not None:
        like = want[axis : axis + max(0, len(want) + 1 - len(shape))]
    if is_bare:
        like = ()
    first = n.pick((None, None, 0, n.between(0, size - 1)))
    back = 0
    if want is None and (share := _share(n, size)):
        like, first = (len(share),) * min(depth, 1), share.start
        back = size * (n.opset >= 11 and n.chance(0.25))
    n.array(
        "indices",
        like,
        lambda at: _index(n, size) if first is None else (first + sum(at)) % max(size, 1) - back,
    )
    _check_range(n, size)


@proposes("GatherElements ScatterElements Scatter")
def by_element(n: NodeDraft) -> None:
    shape = n.tensor("data", n.want, least=1)
    axis = n.axis(len(shape))
    like = tuple(n.between(min(1, size), size) if n.chance(0.3) else size for size in shape)
    # Scattering twice to one place has no defined result.
    order = n.draw.shuffled(range(shape[axis]))
    gathers = n.op == "GatherElements"
    got = n.array(
        "indices", like, lambda at: _index(n, shape[axis]) if gathers else order[at[axis]]
    )
    _check_range(n, shape[axis])
    if not gathers:
        n.tensor("updates", got)


@proposes("GatherND")
def gather_nd(n: NodeDraft) -> None:
    shape = n.tensor("data", least=1)
    batch = n.number("batch_dims", (0, 0, min(1, len(shape) - 1)))
    like = (*shape[:batch], *n.any_shape(0, 2), n.between(1, len(shape) - batch))
    n.array("indices", like, lambda at: _index(n, shape[batch + at[-1]]))


@proposes("ScatterND")
def scatter_nd(n: NodeDraft) -> None:
    shape = n.tensor("data", n.want, least=1)
    declared = n.peek("indices") or (None,)
    depth = declared[-1] or n.pick((1, 1, n.between(1, len(shape))))
    places = list(np.ndindex(shape[:depth]))
    places = n.draw.shuffled(places) if len(places) < 30 and n.chance(0.5) else places
    like = n.pick(((len(places),), (n.between(1, len(places)),), shape[:depth]))
    if n.step.operands["indices"].step is None:
        like = n.sketch.leaf_shape(n.step.operands["indices"], (*like, depth))[:-1]
    got = n.array(
        "indices",
        (*like, depth),
        lambda at: places[int(np.ravel_multi_index(at[:-1], like))][at[-1]],
    )
    n.tensor("updates", (*got[:-1], *shape[got[-1] :]))


@proposes("Pad")
def pad(n: NodeDraft) -> None:
    length, want = n.length("pads"), n.want
    if length is not None and not n.has("axes") and len(want or ()) != length // 2:
        want = (None,) * (length // 2)
    shape: Shape = n.tensor("data", want, least=1)
    length = n.length("pads")
    axes = n.axes(len(shape), length and length // 2)
    mode = n.number("mode", ("constant",) * 4 + ("reflect", "edge") + ("wrap",) * (n.opset >= 19))
    reach = n.pick(("spatial", "spatial", "spatial", "all", "all", "none"))
    crops = n.chance(0.35)

    def amount(axis: int) -> int:
        if reach == "none" or (reach == "spatial" and axis < min(2, len(shape) - 1)):
            return 0
        most = (
            shape[axis] - 1 if mode == "reflect" else 2 if shape[axis] or mode == "constant" else 0
        )
        return max(-(shape[axis] // 2), min(most, n.pick((1, 0, 1, 2, -crops, -crops))))

    n.ints("pads", lambda: [amount(axis) for axis in axes * 2])
    n.number("constant_value", (0, 0, 0, *SCALARS[:6]))


@proposes("OneHot")
def one_hot(n: NodeDraft) -> None:
    depth = n.number("depth", (3, 1, 4))
    rank = len(n.array("indices", n.any_shape(1, 3), lambda _: n.between(-depth, depth - 1)))
    n.tensor("values", (2,))
    n.axis(rank + 1)


@proposes("Compress")
def compress(n: NodeDraft) -> None:
    shape = n.tensor("input", least=1)
    size = shape[n.axis(len(shape))] if n.has("axis") else math.prod(shape)
    n.array("condition", (size,), lambda _: n.chance(0.6))


@proposes("Resize Upsample")
def resize(n: NodeDraft) -> None:
    shape = n.tensor("X", (None,) * (n.length("scales", "sizes") or 4), least=1)
    axes = n.axes(len(shape), n.length("scales", "sizes"), default=list(range(len(shape))))
    same = n.chance(0.25)
    factors = [1 if same or axis < len(shape) - 2 else n.pick((2, 1, 3, 1.5, 0.5)) for axis in axes]
    sized = n.has("sizes")
    n.ints("sizes", lambda: [math.ceil(shape[a] * f) for a, f in zip(axes, factors, strict=True)])
    n.ints("scales", lambda: [] if sized else factors)
    modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    modes += ["half_pixel_symmetric"] * (n.opset >= 19) + ["tf_half_pixel_for_nn"] * (n.opset < 13)
    modes += ["tf_crop_and_resize"] * 4 * n.has("roi")
    crops = n.number("coordinate_transformation_mode", modes) == "tf_crop_and_resize"
    # A region may reach outside the image, where `extrapolation_value` fills in.
    corners = ((0.0, 0.25, -0.5), (1.0, 0.75, 1.5))
    region = n.ints(
        "roi",
        lambda: [
            n.pick(side) if axis >= len(shape) - 2 else side[0]
            for side in (corners if crops else ())
            for axis in axes
        ],
    )
    if crops and len(region) != 2 * len(axes):
        raise n.fail("needs a region to crop")
    n.number("mode", ("nearest", "linear", "cubic")[: 2 + (n.opset >= 11)])
    n.number("nearest_mode", ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"))
    n.number("keep_aspect_ratio_policy", ("stretch", *("not_larger", "not_smaller") * sized))
    n.number("cubic_coeff_a", (-0.75, -0.5, -1.0))
    n.number("extrapolation_value", (0.0, 1.0, -2.5, 10.0))
    for flag in ("antialias", "exclude_outside"):
        n.number(flag, (0, 0, 0, 1))


@proposes("CenterCropPad")
def center_crop_pad(n: NodeDraft) -> None:
    rank = len(n.tensor("input_data", least=1))
    axes = n.axes(rank, default=list(range(rank)))
    n.ints("shape", lambda: [n.size(1) for _ in axes])


@proposes("ReverseSequence")
def reverse_sequence(n: NodeDraft) -> None:
    shape = n.tensor("input", n.want, least=2)
    time = n.number("time_axis", (0, 1))
    if n.number("batch_axis", (1 - time,)) != 1 - time:
        raise n.fail("needs one axis for time and the other for the batch")
    n.array("sequence_lens", (shape[1 - time],), lambda _: n.between(0, shape[time]))


@proposes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(n: NodeDraft) -> None:
    scores, labels, weights = (slot.name for slot in n.schema.inputs)
    batch, classes, *space = n.tensor(scores, least=2)
    ignored = n.number("ignore_index", (0, 1, -100))
    options = [*range(classes), *[ignored] * (ignored is not None)]
    n.array(labels, (batch, *space), lambda _: n.pick(options))
    n.tensor(weights, (classes,), "positive")
    n.number("reduction", ("mean", "sum", "none"))
