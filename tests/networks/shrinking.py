"""Makes a network that shows a fault as small as it will go, and writes it as text."""

from dataclasses import replace

import onnx

from rewrite_dsl.runtime import sessions
from tests.networks.drawing import prune


def shrunk(trial, fault, judge):
    """The smaller trial and its fault, which is of the same kind."""
    trial = replace(trial, feeds=[trial.feeds[fault.feed]], options=[fault.options])
    fault = replace(fault, feed=0)
    for cut in (_ending_at, _starting_at, _skipping, _starting_at):
        names = [name for node in trial.model.graph.node for name in node.output]
        for name in names if cut is _ending_at else names[::-1]:
            is_left = any(name in node.output for node in trial.model.graph.node)
            smaller = is_left and name in trial.values and cut(_copy(trial), name)
            found = smaller and judge.fault(_pruned(smaller))
            if found and found.kind == fault.kind:
                trial, fault = smaller, found
                if cut is _ending_at:
                    break
    return trial, fault


def as_text(trial, fault):
    feed = trial.feeds[fault.feed]
    arrays = [
        f"{name}={list(a.shape)}" + f" {a.tolist()}" * (a.size <= 12) for name, a in feed.items()
    ]
    notes = [f"{fault.kind}: {fault.detail}", f"options: {fault.options}", *arrays]
    notes += ["only with onnxruntime's optimiser on"] * fault.optimised
    comments = "".join(f"# {' '.join(note.split())}\n" for note in notes)
    return comments + onnx.printer.to_text(trial.model)


def _copy(trial):
    model = onnx.ModelProto.FromString(trial.model.SerializeToString())
    return replace(trial, model=model, feeds=[dict(trial.feeds[0])])


def _pruned(trial):
    prune(trial.model.graph)
    for name in trial.feeds[0].keys() - {item.name for item in trial.model.graph.input}:
        del trial.feeds[0][name]
    return trial


def _ending_at(trial, name):
    del trial.model.graph.output[:]
    trial.model.graph.output.append(trial.values[name])
    for dim in trial.model.graph.output[0].type.tensor_type.shape.dim:
        dim.Clear()
    return trial


def _starting_at(trial, name):
    graph, first = trial.model.graph, _pruned(_ending_at(_copy(trial), name))
    node = next(node for node in graph.node if name in node.output)
    if node.output[1:] or any(item.name == name for item in graph.output):
        return None
    try:
        (trial.feeds[0][name],) = sessions.load(first.model)(first.feeds[0])
    except sessions.RunFailure:
        return None
    graph.node.remove(node)
    graph.input.append(trial.values[name])
    return trial


def _skipping(trial, name):
    graph = trial.model.graph
    node = next(node for node in graph.node if name in node.output)
    alike = [
        x
        for x in node.input
        if x in trial.values and trial.values[x].type == trial.values[name].type
    ]
    if not alike or any(item.name == name for item in graph.output):
        return None
    for reader in graph.node:
        reader.input[:] = [alike[0] if x == name else x for x in reader.input]
    return trial
