"""The walk along the way that the input takes: into one branch, and through each iteration."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.limits import option
from opparity.harness.readers.onnx_model.alone import Alone
from opparity.harness.readers.onnx_model.control import SUBGRAPHS, Control, Series
from opparity.harness.readers.onnx_model.order import Placed, graphs_of
from opparity.harness.readers.onnx_model.values import ValueInfo, text
from opparity.harness.report.wording import counted, listed
from opparity.harness.verifying.model import NOT_TAKEN
from opparity.harness.verifying.onnx_traces import Site
from opparity.harness.verifying.onnx_walk import ObservingWalk


class UnrollingWalk(ObservingWalk):
    """What a control node itself does, such as slicing and stacking, becomes layers of its name."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._site: Site | None = None
        """That of the subgraph which is entered next; None in a function, which hides it."""
        self._iterations = 0
        """Of the outermost loop so far, with those of the loops in it."""
        self._is_taken: dict[tuple[str, str], bool] = {}
        self._owners: dict[str, Placed] = {}

    def list_untaken(self) -> list[str]:
        """Skips the nodes of the subgraphs that never ran, and returns a note on those."""
        counts = Counter[str]()
        for name, attribute in (key for key, is_taken in self._is_taken.items() if not is_taken):
            reason = f"this input does not take {(branch := f'the {attribute} of {name}')}"
            counts[branch] = self.list_subgraph(self._owners[name], attribute, reason, False)
        branches = [f"{branch} ({counted(n, 'node')})" for branch, n in counts.most_common()]
        return [f"{NOT_TAKEN}: {listed(branches, 8)}."] * bool(counts)

    def entered(self, owner: Placed, attribute: str, names: dict[str, str]) -> None:
        graph = graphs_of(owner.proto)[attribute]
        for tensor in graph.initializer:
            self.stored[names[text(tensor.name)]] = tensor
            self.exact[names[text(tensor.name)]] = None
        if self._site:
            written = (text(y) for node in graph.node for y in node.output if y)
            self.sites |= {names[own]: replace(self._site, name=own) for own in written}

    def read_if(self, control: Control) -> None:
        holds = self._number(control.node.input[0], "condition")
        branch = SUBGRAPHS["If"][not holds]
        self._mark(control.placed, branch, 0, f"does not take its {branch}")
        self._hand_on(control, self.enter(control.placed, branch))

    def read_loop(self, control: Control) -> None:
        placed, carried, is_loop = control.placed, control.carried, control.length is None
        bound, goes_on = control.node.input[:2] if is_loop else ("", "")
        count = self._number(bound, "trip count") if bound else control.length
        # ONNX says that a Loop without a condition ignores that of its body.
        is_conditional, goes_on = bool(goes_on), goes_on or self._constant(True)
        self._iterations *= placed.is_nested
        slices, limit = [], self.document.limits.iterations
        for at in itertools.count():
            is_over = count is not None and at >= count
            if is_over or (is_conditional and not self._number(goes_on, "condition")):
                break
            past = f"it loops past the limit of {limit:,} iterations, and only those were judged"
            need(self._iterations < limit, f"{past}; raise it with {option('iterations')}")
            self._iterations += 1
            self._mark(placed, "body", at, f"ends after only {counted(at, 'iteration')}")
            first = [self._constant(at), goes_on] if is_loop else []
            results = self.enter(placed, "body", [*first, *carried, *self._slices(control, at)])
            goes_on = results.pop(0) if is_loop else goes_on
            carried = results[: len(carried)]
            slices.append(results[len(carried) :])
        self._mark(placed, "body", at, f"does not end after {counted(at, 'iteration')}", runs=False)
        self._hand_on(control, carried)
        for position, series in enumerate(control.stacked):
            if self.used[series.name]:
                self._stack(control, series, [each[position] for each in slices])

    def _number(self, name: str, what: str) -> Any:
        array = self.observed(name)
        if array is None or array.size != 1:
            raise Skip(f"its {what} could not be had as one number")
        return array.item()

    def _constant(self, value: object) -> str:
        name = self.named("opparity/constant", ValueInfo.holding(np.array(value)))
        self.exact[name] = None
        return name

    def _own(self, owner: Placed, kind: str, inputs: Sequence[str], y: str, **more: Any) -> Placed:
        node = helper.make_node(kind, inputs, [y], **more)
        self.used.update(inputs)
        return replace(owner, proto=node, stands_for=owner.proto.op_type)

    def _mark(self, owner: Placed, attribute: str, at: int, wrong: str, runs: bool = True) -> None:
        """Adds a layer whose value tells if the runtime ran a subgraph for the `at`th time."""
        self._owners[owner.name] = owner
        for each in graphs_of(owner.proto):
            key = owner.name, each
            self._is_taken[key] = self._is_taken.get(key) or (runs and each == attribute)
        around, self._site = self.sites.get(owner.writes[0]), None
        # What a loop gives of no iteration is not defined, and OpenVINO's is garbage.
        if around and not owner.is_inlined and (runs or at):
            route = (*around.route, (around.name, attribute))
            name = self.fresh(f"{owner.name}/ran")
            self._site = self.sites[name] = Site(route, (*around.iterations, at))
            operands = [self._constant([int(runs)]), self._constant([1])]
            placed = self._own(owner, "Reshape", operands, name)
            view = self.view(Alone(placed, {x: self.scope.values[x] for x in operands}))
            self.scope.define(placed, self.read_case(self.source_of(placed), view))
            self.rely_on(name, np.array([int(runs)]), f"a wrong course: it {wrong}")

    def _slices(self, control: Control, at: int) -> Iterator[str]:
        formal = graphs_of(control.node)["body"].input[len(control.carried) :]
        for x, series in zip(formal, control.scanned, strict=False):
            index = self._constant((control.length or 0) - 1 - at if series.is_reversed else at)
            name, operands = self.fresh(text(x.name)), [series.name, index]
            self.visit(self._own(control.placed, "Gather", operands, name, axis=series.axis))
            if self._site:
                self.sites[name] = replace(self._site, name=text(x.name))
                self.document.wiring.output(name)
            yield name

    def _hand_on(self, control: Control, results: Sequence[str]) -> None:
        for name, source in zip(control.node.output, results, strict=False):
            if name:
                self.visit(self._own(control.placed, "Identity", [source], name))

    def _stack(self, control: Control, series: Series, slices: Sequence[str]) -> None:
        placed, parts = control.placed, []
        for name in reversed(slices) if series.is_reversed else slices:
            parts.append(y := self.fresh(f"{series.name}/slice"))
            if placed.opset < 13:
                self.visit(self._own(placed, "Unsqueeze", [name], y, axes=[series.axis]))
            else:
                self.visit(self._own(placed, "Unsqueeze", [name, self._constant([series.axis])], y))
        if parts:
            return self.visit(self._own(placed, "Concat", parts, series.name, axis=series.axis))
        # ONNX does not say which shape an empty stack has.
        alone = self._own(placed, "Identity", [], series.name)
        self.probe.passed(placed, [series.name])
        return self.scope.define(alone, self.completed(alone, {}))
