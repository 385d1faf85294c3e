"""Short phrases for cases, numbers and runs."""

import dataclasses
import functools
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from opparity.harness.basics.text import printable
from opparity.harness.judging.results import Night, Run
from opparity.ops.operator import GRAPH, operators
from opparity.ops.suite.casefile import CaseRecord


def one_line(text: str, limit: int = 240) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def percent(share: float) -> str:
    if share == 0 or share >= 0.1:
        return f"{share:,.0%}"
    return f"{100 * share:.2g}%" if share >= 1e-5 else "<0.001%"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def moment(started: str) -> str:
    return re.sub(r"T(\d\d:\d\d):[\d.]+(Z|\+00:00)$", r" \1 UTC", started)


def run_summary(run: Run) -> str:
    shard = "shard {} of {}, ".format(*run.shard) if run.shard else ""
    modes = f", {' '.join(run.options.modes)}" if run.options.modes else ""
    kind = "a night" if run.night else f"{run.size} size"
    return f"{moment(run.started)}, {shard}{kind}, seed {run.seed}{modes}"


def resources(night: Night) -> str:
    kills = f" A cap was passed {counted(night.kills, 'time')}." * bool(night.kills)
    return (
        f"Budget: {duration(night.budget)}. "
        f"Peak memory: {night.peak_memory_mb:,} of {night.memory_cap_mb:,} MB. "
        f"Peak processes: {night.peak_processes:,} of {night.process_cap:,}.{kills}"
    )


def attribute(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def signature(case: CaseRecord) -> str:
    """The inputs, and the attributes that are not at their defaults."""
    if case.op == GRAPH:
        return f"{case.inputs[0]}: {', '.join(step['op'] for step in case.attrs['steps'])}"
    defaults = _defaults(case.op)
    values = ((key, attribute(value)) for key, value in case.attrs.items())
    stated = [f"{key}={value}" for key, value in values if value != defaults.get(key)]
    return ", ".join([*map(str, case.inputs), *stated])


def operands(graph: CaseRecord) -> str:
    stored, constants = graph.attrs.get("stored", ()), graph.attrs.get("constants", {})
    texts = []
    for position, tensor in enumerate(graph.inputs):
        name = f"x{position}"
        values = f" = {one_line(attribute(constants[name]), 40)}" if name in constants else ""
        texts.append(f"{name}: {tensor}{values}{' stored' * (name in stored)}")
    return ", ".join(texts)


def step_text(step: dict[str, Any]) -> str:
    attrs = step.get("attrs", {})
    stated = [f"{key}={attribute(value)}" for key, value in attrs.items()]
    if step["op"] == GRAPH:
        stated = ["; ".join(map(step_text, attrs["steps"]))]
    return f"{', '.join(step['outputs'])} = {step['op']}({', '.join([*step['inputs'], *stated])})"


def steps(case: CaseRecord, failing: Collection[int] = ()) -> list[str]:
    """A case as lines: one, or one for each step of a graph, with a mark on those that fail."""
    if case.op != GRAPH:
        return [f"{case.op}({signature(case)})"]
    lines = [f"graph({operands(case)})"]
    for at, step in enumerate(case.attrs["steps"]):
        layer = case.chains[0][at] if case.chains else None
        name = f"  # {one_line(layer.name)}" if layer and layer.name else ""
        lines.append(f"{'>' if at in failing else ' '} {step_text(step)}{name}")
    return [*lines, f"  return {', '.join(case.attrs['outputs'])}"]


@functools.cache
def _defaults(op: str) -> dict[str, str]:
    """Empty for an operator of another release."""
    fields = dataclasses.fields(operators()[op]) if op in operators() else ()
    return {f.name: attribute(f.default) for f in fields if f.default is not dataclasses.MISSING}
