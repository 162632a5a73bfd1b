"""Input values: generated to suit each input's role, or read from the user's files."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto

from rewrite_dsl.comparison.roles import Role, find_role
from rewrite_dsl.comparison.runner import BRIDGED, Feed
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.operators import dtypes

GivenInputs = str | os.PathLike[str] | Mapping[str, Any]

_WORDS = np.array(["a", "b", "The", "the", "cat", "Two words", "1", "-2.5", "é", ""], dtype=object)


@dataclass(frozen=True, slots=True)
class Distribution:
    """How one sample's values are drawn."""

    number: int = 0
    scale: float = 1
    padding: Literal["", "left", "right"] = ""
    override: bool = False  # also feed the inputs that have defaults
    positive: bool = False
    integers: int | None = None  # the one value of every integer whose range is not known
    rank: int = 2  # of inputs that declare none
    fixed: tuple[tuple[str, float], ...] = ()  # inputs whose every element is this number


class Generator:
    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject = subject
        self._seed = seed
        inputs = interface.feedable(subject.model)
        optional = interface.defaults(subject.model)
        self.required = {name: value for name, value in inputs.items() if name not in optional}
        self.overridable = [name for name in inputs if name in optional]
        self.roles = {
            name: find_role(subject.inlined_flow, name, _dtype(value))
            for name, value in self.required.items()
        }

    def shapes(self, distribution: Distribution) -> dict[str, list[interface.Dimension]]:
        shapes = {}
        for name, value in self.required.items():
            declared = interface.dimensions(value)
            unnamed: list[interface.Dimension] = [
                f"{name}[{axis}]" for axis in range(distribution.rank)
            ]
            shapes[name] = unnamed if declared is None else declared
        return shapes

    def unsupported(self) -> list[str]:
        return [name for name, value in self.required.items() if not _dtype(value)]

    def feed(self, sizes: Mapping[str, int], distribution: Distribution) -> Feed:
        feed: Feed = {}
        flags = 0
        for name, dimensions in self.shapes(distribution).items():
            value, rng = self.required[name], self._rng(name, distribution)
            shape = [interface.size_of(dimension, sizes) or 0 for dimension in dimensions]
            if _dtype(value) == dtypes.BOOL and all(d == 1 for d in dimensions):
                # Flags choose branches, so they take turns rather than chances.
                tensors = [np.full(shape, (distribution.number >> flags % 3) % 2 == 0)] * 2
                flags += 1
            else:
                count = 2 if interface.is_sequence(value.type) else 1
                role = self.roles[name]
                tensors = [
                    _draw(rng, _dtype(value), shape, role, distribution) for _ in range(count)
                ]
            feed[name] = tensors if interface.is_sequence(value.type) else tensors[0]
        if distribution.override:
            for name in self.overridable:
                if (other := self._other_than_default(name, distribution)) is not None:
                    feed[name] = other
        for name, number in distribution.fixed:
            like = feed[name] if name in feed else self._default(name)
            if like is not None:
                if like.dtype.kind in "iu":
                    limits = np.iinfo(like.dtype)
                    number = min(max(int(number), limits.min), limits.max)
                with np.errstate(over="ignore"):
                    feed[name] = np.full(like.shape, number, like.dtype)
        return feed

    def _rng(self, name: str, distribution: Distribution) -> np.random.Generator:
        return np.random.default_rng(
            [self._seed % 2**64, distribution.number, zlib.crc32(name.encode())]
        )

    def _default(self, name: str) -> NDArray[Any] | None:
        tensor = self.subject.weights.get(name)
        if tensor is None or tensor.data_type in BRIDGED or tensor.data_type not in dtypes.NUMERIC:
            return None
        return self.subject.read(tensor)

    def _other_than_default(self, name: str, distribution: Distribution) -> NDArray[Any] | None:
        """Near the default and of its sign, so that a variance stays one and a shape may fit."""
        if (default := self._default(name)) is None:
            return None
        dtype, rng = dtypes.from_numpy(default.dtype), self._rng(name, distribution)
        if dtype == dtypes.BOOL:
            return np.asarray(~default)
        if dtype in dtypes.INTEGER:
            if distribution.integers is not None:
                return None
            role = find_role(self.subject.inlined_flow, name, dtype)
            return _draw(rng, dtype, list(default.shape), role, distribution)
        factor = rng.uniform(0.5, 1, default.shape)
        return np.where(default == 0, factor, default * factor).astype(default.dtype)


def _dtype(value: ValueInfoProto) -> int:
    return interface.tensor_of(value.type).elem_type


def _fed_as(dtype: int) -> np.dtype[Any]:
    return dtypes.to_numpy(dtypes.FLOAT32 if dtype in BRIDGED else dtype)


def _draw(
    rng: np.random.Generator, dtype: int, shape: list[int], role: Role, distribution: Distribution
) -> NDArray[Any]:
    if dtype == dtypes.STRING:
        return np.asarray(rng.choice(_WORDS, shape), dtype=object)
    data: Any
    if role.is_mask:
        data = _mask(rng, shape, distribution)
    elif dtype == dtypes.BOOL:
        data = rng.integers(0, 2, shape)
    elif dtype in dtypes.INTEGER:
        data = _integers(rng, dtype, shape, role, distribution)
    elif role.is_count:
        data = rng.uniform(1, 2, shape)
    else:
        data = rng.standard_normal(shape) * distribution.scale
        data = np.abs(np.tanh(data)) if distribution.positive else data
    return np.asarray(data).astype(_fed_as(dtype))


def _mask(rng: np.random.Generator, shape: list[int], distribution: Distribution) -> NDArray[Any]:
    """Ones, with padding at one end of the last row and of some others."""
    if not distribution.padding or not shape or shape[-1] < 2 or 0 in shape:
        return np.ones(shape)
    lengths = rng.integers(1, shape[-1] + 1, (*shape[:-1], 1))
    lengths.flat[0] = shape[-1]
    lengths.flat[-1] = rng.integers(shape[-1] // 2, shape[-1])
    mask = np.arange(shape[-1]) < lengths
    return np.ascontiguousarray(mask if distribution.padding == "right" else mask[..., ::-1])


def _integers(
    rng: np.random.Generator, dtype: int, shape: list[int], role: Role, distribution: Distribution
) -> NDArray[Any]:
    lowest, highest = map(int, dtypes.finite_range(dtype))
    if distribution.integers is not None and (role.limit is None or distribution.integers == 0):
        return np.full(shape, max(distribution.integers, role.is_divisor))
    if role.limit is not None:
        low, high = 0, role.limit - 1
    elif role.is_count or role.is_divisor:
        low, high = 1, 4
    else:
        high = highest if highest < 256 else 1000 if distribution.scale > 1 else 9
        low = 0 if distribution.positive else -high
    return rng.integers(max(low, lowest), min(high, highest) + 1, shape)


def read_given(given: GivenInputs, subject: Subject, number: int) -> tuple[str, Feed]:
    """A label and a feed, checked against the model's inputs."""
    if isinstance(given, Mapping):
        label, values = f"given inputs {number}", dict(given)
    else:
        label = os.fspath(given)
        values = read_archive(label)
    inputs = interface.feedable(subject.model)
    for name in values:
        if name not in inputs:
            hint = suggestion(name, inputs)
            raise UsageError(f"{label}: {subject.label} has no input `{name}`{hint}")
    optional = interface.defaults(subject.model)
    for name, value in inputs.items():
        if name in values:
            values[name] = _convert(values[name], value, label)
        elif name not in optional and not value.type.HasField("optional_type"):
            raise UsageError(f"{label}: it has no array for the input `{name}`")
    return label, values


def read_archive(path: str) -> Feed:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise UsageError(f"{path}: not an .npz file; write one with numpy.savez")
        with np.load(path, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files}
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path}: cannot read its arrays: {error}") from None


def _convert(data: Any, value: ValueInfoProto, label: str) -> Any:
    dtype = _dtype(value)
    if not dtype or data is None:
        return data
    wanted = _fed_as(dtype)

    def convert(item: Any) -> NDArray[Any]:
        array = np.asarray(item)
        if (array.dtype.kind in "OSU") == (dtype == dtypes.STRING):
            with np.errstate(all="ignore"):
                result = (array.astype(str) if dtype == dtypes.STRING else array).astype(wanted)
            if wanted.kind in "fO" or np.array_equal(result, array):
                return result
        found = f"`{value.name}` holds {array.dtype.name} values"
        raise UsageError(f"{label}: {found} that are not {dtypes.name_of(dtype)}")

    return [convert(item) for item in data] if interface.is_sequence(value.type) else convert(data)
