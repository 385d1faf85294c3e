"""Which layers of a wrong stretch are at fault, and what they do otherwise than the source."""

import dataclasses
from collections import ChainMap, Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from opparity.harness.comparing.arithmetic import noise
from opparity.harness.comparing.net import LAYOUTS, Net
from opparity.harness.comparing.pairing import Pairing, Stretch
from opparity.harness.report.wording import attribute, listed
from opparity.ops.binary import Add
from opparity.ops.case import Case
from opparity.ops.graphs.step import Step
from opparity.ops.movement import Movement
from opparity.ops.quantised.quantize import CONVERSIONS
from opparity.ops.tensor import Array
from opparity.ops.unary.cast import Cast

EPSILONS = (1e-5, 1e-3, 1e-6, 1e-4, 1e-12, 1e-2, 1e-1)
LONGEST_TRIED = 24
"""In a longer stretch of the source, no changes are tried."""

Difference = tuple[list[int], str]
"""The layers that may have it, and its words."""


def difference(pairing: Pairing, fault: Stretch) -> Difference:
    net = pairing.net
    moving = [index for index in fault.layers if index not in net.constant] or fault.layers
    suspects = [index for index in moving if net.computes(index)]
    if lacking := _names(pairing.source, fault.lacks):
        last = moving[-1]
        while not net.computes(last) and net.layers[last].reads[0] in net.writer:
            last = net.writer[net.layers[last].reads[0] or 0]
        return [last], f"the source's {listed(list(lacking))} is missing after it"
    ways = (_of_attributes, _of_changed_source, _of_weights, _of_operators)
    layers, words = next((found for way in ways for found in way(pairing, fault)), ([], ""))
    return [index for index in layers if index in moving] or suspects or moving[-1:], words


def _leaves(net: Net, layers: list[int]) -> list[tuple[int, Step]]:
    pairs = ((at, leaf) for at in layers if at not in net.constant for leaf in net.leaves[at])
    return [pair for pair in pairs if not isinstance(pair[1].case.op, (Cast, *CONVERSIONS))]


def _twins(pairing: Pairing, fault: Stretch) -> Iterator[tuple[int, Step, int, Step]]:
    """Steps of one operator on tensors of the same shapes, in the order of both stretches."""
    rest = _leaves(pairing.source, fault.source_layers)
    for index, ours in _leaves(pairing.net, fault.layers):
        alike = [pair for pair in rest if _are_alike(pair[1].case, ours.case)]
        if alike:
            twin = next((pair for pair in alike if pair[1].case.op == ours.case.op), alike[0])
            rest.remove(twin)
            yield index, ours, *twin


def _are_alike(a: Case, b: Case) -> bool:
    x, w, y = (
        [t.shape for t in ours] == [t.shape for t in theirs]
        for ours, theirs in (
            (a.inputs[:1], b.inputs[:1]),
            (a.inputs[1:2], b.inputs[1:2]),
            (a.outputs, b.outputs),
        )
    )
    return a.op.name == b.op.name and w and (x or y)


def _of_attributes(pairing: Pairing, fault: Stretch) -> Iterator[Difference]:
    lacking = [words for words in _lacking(pairing, fault) if "batch_norm" not in words]
    is_moved = all(isinstance(x.case.op, LAYOUTS) for _, x in _leaves(pairing.net, fault.layers))
    for index, ours, _, theirs in _twins(pairing, fault):
        own, other = ours.case.op.attributes(), theirs.case.op.attributes()
        keys = [key for key in own if not _is_same(own[key], other[key])]
        if keys and (is_moved or not isinstance(ours.case.op, LAYOUTS)):
            said = (f"{k} is {attribute(own[k])}, not {attribute(other[k])}" for k in keys)
            yield [index], "; ".join([f"its {' and '.join(said)}", *lacking])


def _is_same(a: Any, b: Any) -> bool:
    return bool(np.isclose(a, b, 1e-6, 0)) if type(a) is type(b) is float else a == b


def _weights(net: Net, layers: list[int], values: Any) -> Iterator[tuple[int, int, Array]]:
    """Each stored operand with its layer and position, even if it is dequantised first."""
    for index in (at for at in layers if at not in net.constant and at not in net.failed):
        layer = net.layers[index]
        for at, (value, tensor) in enumerate(zip(layer.reads, layer.case.inputs, strict=True)):
            if tensor.is_float and (not value or net.writer.get(value) in net.constant):
                x = values[value].array if value else net.stored(index)[at]
                yield index, at, x.reshape(tensor.shape)


def _reorderings(x: Array) -> Iterator[tuple[str, Array]]:
    if x.ndim > 1:
        yield "transposed", x.swapaxes(0, 1).reshape(x.shape)
        yield "transposed", x.reshape(x.shape[1], len(x), *x.shape[2:]).swapaxes(0, 1)
    if x.ndim > 2:
        yield "transposed in their last two axes", x.swapaxes(-1, -2).reshape(x.shape)
        yield "flipped", np.flip(x, tuple(range(2, x.ndim)))
        yield "in the reverse order of input channels", x[:, ::-1]
    yield "missing", 0 * x


def _of_changed_source(pairing: Pairing, fault: Stretch) -> Iterator[Difference]:
    """Makes a converter's usual mistakes in the source. That sees through folding and fusing."""
    source, net = pairing.source, pairing.net
    if fault.judgement.kind == "shape" or len(fault.source_layers) > LONGEST_TRIED:
        return

    def explains(changed: int, **change: Any) -> bool:
        values = ChainMap({}, pairing.truth)
        for index in fault.source_layers:
            values.update(source.step(index, values, **change if index == changed else {}))
        right = fault.layout.of(values[fault.partner].array, fault.own.shape)
        if not noise(fault.own, right) < noise(fault.own, fault.right) / 4:
            return False
        tried = dataclasses.replace(fault, right=right)
        return not pairing.judged(tried, pairing.values, is_source_moved=False).judgement.problem

    own = list(_weights(net, fault.layers, pairing.values))
    for index, at, x in _weights(source, fault.source_layers, pairing.truth):
        for words, other in _reorderings(x) if x.size > 1 else ():
            if explains(index, weights={at: other}):
                layers = [layer for layer, _, mine in own if mine.size == x.size]
                what = "weights are" if x.ndim > 1 else "bias or mean is"
                yield layers, f"the {what} {words}"
    for index, leaf in _leaves(source, fault.source_layers):
        stated = getattr(leaf.case.op, "epsilon", None)
        for epsilon in EPSILONS if stated is not None else ():
            op = dataclasses.replace(leaf.case.op, epsilon=epsilon)  # type: ignore[call-arg]
            new = dataclasses.replace(leaf, case=dataclasses.replace(leaf.case, op=op))
            if explains(index, leaves=[new if x is leaf else x for x in source.leaves[index]]):
                layers = [at for at in fault.layers if _adds(net, at, epsilon, own)]
                yield layers, f"its epsilon is {epsilon:g}, not {stated:g}"


def _adds(net: Net, index: int, number: float, weights: list[tuple[int, int, Array]]) -> bool:
    numbers = [getattr(leaf.case.op, "scalar", None) for leaf in net.leaves[index]]
    numbers += [x.item() for at, _, x in weights if at == index and x.size == 1]
    return net.only(index, Add) and any(_is_same(each, number) for each in numbers)


def _of_weights(pairing: Pairing, fault: Stretch) -> Iterator[Difference]:
    theirs = list(_weights(pairing.source, fault.source_layers, pairing.truth))
    twins = {index: other for index, _, other, _ in _twins(pairing, fault)}
    is_folded = any("batch_norm" in words for words in _lacking(pairing, fault))
    for index, at, x in _weights(pairing.net, fault.layers, pairing.values):
        slack = 0.05 if fault.is_rough else 1e-13
        alike = [(i, place, y) for i, place, y in theirs if y.size == x.size]
        placed = [y for i, place, y in alike if (i, place) == (twins.get(index), at)]
        what = "weights are" if x.ndim > 1 else "constant is"
        if not alike or is_folded or any(noise(x, y) < slack for y in placed):
            continue
        if not any(noise(np.sort(x, None), np.sort(y, None)) < slack for *_, y in alike):
            y = min((y for *_, y in alike), key=lambda y: noise(np.sort(x, None), np.sort(y, None)))
            ratio = np.linalg.norm(x.ravel()) / np.linalg.norm(y.ravel())
            is_scaled = noise(np.sort(x, None), np.sort(ratio * y, None)) < slack
            how = f"{100 * abs(ratio - 1):.2g}% {'larger' if ratio > 1 else 'smaller'} than"
            yield [index], f"its {what} {how if is_scaled else 'other than'} the source's"
        elif placed:
            yield [index], f"its {what} the source's, in another order"


def _names(net: Net, layers: list[int]) -> Counter[str]:
    """The operators that matter. Within a layer, movements only arrange its operands."""
    leaves = ((leaf.case.op, len(net.leaves[at]) > 1) for at, leaf in _leaves(net, layers))
    ops = (op for op, is_part in leaves if not isinstance(op, Movement if is_part else LAYOUTS))
    return Counter(op.name for op in ops if op.name != "dropout")


def _lacking(pairing: Pairing, fault: Stretch) -> list[str]:
    ours, theirs = _names(pairing.net, fault.layers), _names(pairing.source, fault.source_layers)
    lacking, added = (listed(list(names), 4) for names in (theirs - ours, ours - theirs))
    if lacking and added:
        return [f"it computes {added} where the source has {lacking}"]
    said = {f"the source's {lacking} is missing": lacking, f"the source has no {added}": added}
    return [words for words, names in said.items() if names]


def _of_operators(pairing: Pairing, fault: Stretch) -> Iterator[Difference]:
    net, source = pairing.net, pairing.source
    twins = {index for index, *_ in _twins(pairing, fault)}
    strangers = [at for at in fault.layers if at not in twins and net.computes(at)]
    for words in _lacking(pairing, fault):
        if "batch_norm is missing" in words:
            words = "its weights are not the source's, with their batch_norm folded in"
        yield strangers, words
    ours = [pairing.pairs[v].right for v in net.reads(fault.layers) if v in pairing.pairs]
    for value in (v for v in source.reads(fault.source_layers) if v in source.writer):
        x = np.sort(pairing.truth[value].array, None)
        if not any(np.array_equal(x, np.sort(y, None)) for y in ours):
            yield [], f"it does not read the source's {source.model.title(value)}"
    if len(ours) > 1:
        yield [], "it may take its operands in another order"
