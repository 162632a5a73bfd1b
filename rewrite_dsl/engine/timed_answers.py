"""The answers that a clock has given to `cheaper`, and the file that keeps them."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rewrite_dsl import files
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.core import Node
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.resources import RULES_FOLDER
from rewrite_dsl.targets.costs import Timed
from rewrite_dsl.targets.typical import Given

FAST = "fast"  # the set that tuning adds
_FAST_FOLDER = RULES_FOLDER / FAST
TUNE_SECONDS = 120
FORMAT_VERSION = 1

# A site is the name of a value that a rule would replace. An option is one `rewrite` clause.
Options = tuple[str, ...]
Answers = Mapping[str, Options]  # by site, the only options that count as cheaper there

_YES, _NO = Timed(1, 0), Timed(0, 1)


def option_name(rule: str, clause: int) -> str:
    return f"{rule}:{clause + 1}" if clause else rule


def is_fast(rule: Rule) -> bool:
    path = rule.position.source.path
    return path is not None and path.parent == _FAST_FOLDER


class Offer(NamedTuple):
    """An option that a site could take, as the graph was when the engine asked."""

    going: tuple[tuple[str, str], ...]  # the operator and first output of each matched node
    reads: tuple[str, ...]  # what those nodes are given at run time
    likeness: Hashable  # equal where the nodes differ only in their data and their free sizes


def answer(
    answers: Answers, asked: dict[str, dict[str, Offer]], found: Found, clause: int
) -> Timed | None:
    """Where there is no answer, `fast` does not pay and costs decide the rest.

    `asked` gets the offer, by its site and option.
    """
    site, option = str(found.roots[0].name), option_name(found.rule.name, clause)
    asked.setdefault(site, {})[option] = _offer(found.nodes)
    if site in answers:
        return _YES if option in answers[site] else _NO
    return _NO if is_fast(found.rule) else None


def _offer(nodes: list[Node]) -> Offer:
    read = (v for node in nodes for v in node.inputs if v and not v.is_constant)
    return Offer(
        tuple((node.op, next(filter(None, node.outputs)).name) for node in nodes),
        tuple(dict.fromkeys(value.name for value in read if value.producer not in nodes)),
        tuple(map(_likeness, nodes)),
    )


def _likeness(node: Node) -> Hashable:
    attributes = sorted(attribute.SerializeToString() for attribute in node.proto.attribute)
    operands = (
        (v.dtype, v.is_constant, *(n if isinstance(n, int) else None for n in v.shape or ()))
        for v in node.inputs
        if v
    )
    return node.op, *attributes, *operands


@dataclass(frozen=True, slots=True)
class TunedChoice:
    """One decision by the clock, for sites of equal shapes."""

    rules: Options  # that fire there
    instead_of: Options  # that the target's costs would have let fire
    sites: tuple[str, ...]
    gain: float  # the share of the untuned model's time that it was measured to save
    growth: int  # the bytes that it adds to the file

    @property
    def label(self) -> str:
        return label_of(self.rules, self.instead_of)


def label_of(rules: Options, instead_of: Options) -> str:
    new = "+".join(option for option in rules if option not in instead_of)
    gone = "+".join(option for option in instead_of if option not in rules)
    return new or f"no {gone or 'change'}"


@dataclass(frozen=True, slots=True)
class Tuning:
    """What `tune=True` measured and chose."""

    choices: tuple[TunedChoice, ...]
    sizes: Given  # that costs went by, and that are needed to get the same model again
    runtime: str
    threads: int
    # For each set of inputs, the time of the tuned model over the untuned, and that of a control.
    races: tuple[tuple[str, float, float], ...]
    growth: int  # bytes, over the untuned result
    seconds: float
    notes: tuple[str, ...]

    @property
    def answers(self) -> Answers:
        return {site: choice.rules for choice in self.choices for site in choice.sites}

    def misfit(self, asked: Mapping[str, Mapping[str, Offer]]) -> str | None:
        """Why these choices were not made for the run that was `asked` this."""
        for choice in self.choices:
            for site in choice.sites:
                if not asked.get(site, {}).keys() & {*choice.rules, *choice.instead_of}:
                    rules = " and ".join(choice.rules or choice.instead_of)
                    return f"there is no match of {rules} at {site!r}"
        return None

    def to_dict(self) -> dict[str, Any]:
        races = [dict(zip(("inputs", "ratio", "control"), r, strict=True)) for r in self.races]
        return dict(json.loads(json.dumps(asdict(self) | {"races": races})))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the choices as text, for `optimize(..., choices=path)`."""
        content = {"version": FORMAT_VERSION, **self.to_dict()}
        files.write_atomically(path, (json.dumps(content, indent=1) + "\n").encode())


def read_tuning(path: str | os.PathLike[str]) -> Tuning:
    name = os.fspath(path)
    try:
        content = json.loads(Path(path).read_bytes())
        if (version := content["version"]) != FORMAT_VERSION:
            raise UsageError(f"{name}: its choices are of version {version!r}, which is not known")
        return Tuning(
            tuple(map(_read_choice, content["choices"])),
            dict(content["sizes"]),
            str(content["runtime"]),
            int(content["threads"]),
            tuple((r["inputs"], float(r["ratio"]), float(r["control"])) for r in content["races"]),
            int(content["growth"]),
            float(content["seconds"]),
            _texts(content["notes"]),
        )
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{name}: cannot read it: {error.strerror or error}") from None
    except KeyError as error:
        raise UsageError(f"{name}: not a file of choices: it lacks {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"{name}: not a file of choices: {error}") from None


def _read_choice(item: Any) -> TunedChoice:
    names = (_texts(item[key]) for key in ("rules", "instead_of", "sites"))
    return TunedChoice(
        next(names), next(names), next(names), float(item["gain"]), int(item["growth"])
    )


def _texts(items: Any) -> tuple[str, ...]:
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise TypeError(f"{str(items)[:40]} is no list of names")
    return tuple(items)
