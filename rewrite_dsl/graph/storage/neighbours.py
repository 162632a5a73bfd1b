"""Which data files beside an output may be replaced, and which some model still needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import TensorProto

from rewrite_dsl import files
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.storage import text
from rewrite_dsl.graph.storage.external import stated_location
from rewrite_dsl.graph.storage.reading import skeleton_bytes
from rewrite_dsl.graph.storage.sources import FileSource
from rewrite_dsl.graph.storage.tensors import all_tensors
from rewrite_dsl.graph.storage.weights import Weights

_IR_VERSION_TAG = b"\x08"  # How every writer begins a model.


class DataNames:
    """The names `<model>.data`, `<model>.1.data` and so on. No other file is ever touched."""

    def __init__(self, model: Path, protected: Iterable[Path]) -> None:
        self.model = model
        self._protected = {os.path.realpath(path) for path in protected}
        self._is_ours = re.compile(re.escape(model.name) + r"(\.\d+)?\.data").fullmatch
        self._existing = self._list_existing()
        # Only now can the model that is about to be replaced be asked what it uses.
        self._in_use = _used_by(model) if self._existing else set()

    def choose(self, *, unused: bool = False) -> Path:
        """The first name that no other model needs and, if `unused`, nor does the old output."""
        for number in count():
            suffix = f".{number}.data" if number else ".data"
            path = self.model.with_name(self.model.name + suffix)
            if not self._is_needed_elsewhere(path) and not (unused and self.is_in_use(path)):
                break
        return path

    def is_in_use(self, path: Path) -> bool:
        """Whether the model that was at the output path has weights in `path`."""
        return os.path.realpath(path) in self._in_use

    def remove_unused(self, keep: Path | None) -> None:
        """Remove the data files that only the replaced model needed."""
        for path in self._existing:
            if path != keep and self.is_in_use(path) and not self._is_needed_elsewhere(path):
                with suppress(OSError):
                    files.remove(path)

    def _list_existing(self) -> list[Path]:
        try:
            names = os.listdir(self.model.parent)
        except OSError:
            return []
        return [self.model.with_name(name) for name in names if self._is_ours(name)]

    def _is_needed_elsewhere(self, path: Path) -> bool:
        if os.path.realpath(path) in self._protected:
            return True
        if not os.path.lexists(path):
            return False
        if path not in self._existing or path.is_dir():
            return True
        return os.path.realpath(path) in self._used_by_neighbours

    @cached_property
    def _used_by_neighbours(self) -> set[str]:
        used: set[str] = set()
        for path in self.model.parent.iterdir():
            if path.name == self.model.name or self._is_ours(path.name):
                continue
            if not path.is_symlink():
                used |= _used_by(path)
            elif os.readlink(path) not in (self.model.name, os.path.abspath(self.model)):
                # It may be another model, or another model's name for a data file.
                used |= {os.path.realpath(path), *_used_by(path)}
        return used


def external_locations(skeleton: bytes, weights: Weights) -> set[str]:
    """The files that the tensors of a serialised model name, placeholders aside."""
    return {
        stated_location(tensor).replace("\0", "")
        for tensor in all_tensors(skeleton)
        if tensor.data_location == TensorProto.EXTERNAL and not weights.payload(tensor)
    }


def _used_by(path: Path) -> set[str]:
    """The real paths of the data files of `path`: none, unless it is a model."""
    weights = Weights()
    try:
        if not path.is_file():
            return set()
        source = FileSource(path)
        if text.is_text(path):
            skeleton = text.parse_text(source.read(0, source.size), path.name).SerializeToString()
        elif path.suffix == ".onnx" or source.read(0, min(1, source.size)) == _IR_VERSION_TAG:
            skeleton = skeleton_bytes(source, weights)
        else:
            return set()
        locations = external_locations(skeleton, weights)
    except (OSError, DecodeError, ModelError):
        return set()
    return {os.path.realpath(path.parent / location) for location in locations}
