"""ncnn's matrix products, and its table of embeddings."""

import dataclasses

from opparity.harness.readers.param.ncnn_activations import fused
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.ncnn_int8 import in_int8
from opparity.harness.readers.param.step import Input, Operand, Step, need, sketched, tensor_of
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct, Matmul, swapped
from opparity.ops.reshaping import Permute


def row_length(layer: NcnnLayer, rows: int) -> int:
    """A param file gives the number of weights, from which the input channels follow."""
    size = layer.integer("weight_data_size")
    need(rows > 0 and size % rows == 0, "its weight_data_size does not fit its other fields")
    return size // rows


def quantised(layer: NcnnLayer) -> str:
    return "is quantised" if layer.integer("int8_scale_term") else ""


def inner_product(layer: NcnnLayer) -> Step:
    x, units = layer.x, layer.integer("num_output")
    features = row_length(layer, units)
    op = InnerProduct(2 if x.rank == 3 and x.shape[2] == features else 1)
    bias = [(units,)] * bool(layer.integer("bias_term"))
    step = Step(op, [x, (units, features), *bias])
    return in_int8(layer, step) if quantised(layer) else fused(layer, step)


def embed(layer: NcnnLayer) -> Step:
    x, width = layer.x, layer.integer("num_output")
    need(x.size == x.shape[0] * x.shape[-1], "reads only the first row of its input")
    indices = dataclasses.replace(x.view(x.shape[0], x.shape[-1]), dtype="int32")
    table, bias = (row_length(layer, width), width), [(width,)] * bool(layer.integer("bias_term"))
    need(table[0] == layer.integer("input_dim"), "its weight_data_size does not fit its input_dim")
    return Step(Embed(), [indices, table, *bias], untested=quantised(layer))


def matmul(layer: NcnnLayer) -> Step:
    """A vector is a row on the left and a column on the right, and the result loses that axis."""
    need(len(layer.inputs) == 2, "has not two operands")
    a, b = layer.inputs
    transposed, rank = bool(layer.integer("trans_b")) and b.rank > 2, max(a.rank, b.rank, 3)
    left, right = (
        x.view(x.shape[0], *[1] * (rank - x.rank), *x.shape[1:])
        for x in (a, b if b.rank > 2 else b.view(*b.shape, 1))
    )
    *outer, rows = map(max, left.shape[:-1], (*right.shape[:-2], 1))
    kept = [rows] * (a.rank > 2) + [swapped(right.shape, transposed)[-1]] * (b.rank > 2)
    return Step(Matmul(transpose_b=transposed), [left, right], result=(*outer, *(kept or [1])))


def matrix(x: Operand) -> Operand:
    """To Gemm, a Mat of three axes has a row in each channel."""
    need(x.rank < 4 or (x.rank, x.shape[2]) == (4, 1), "has an operand that is no matrix")
    return x.view(x.shape[0], 1 if x.rank == 2 else x.shape[1], x.shape[-1])


def gemm(layer: NcnnLayer) -> Step:
    """alpha (A B + beta C), where each operand is either stored or the next input."""
    need(layer.integer("output_elemtype") in (0, 1), "gives a narrower type than float32")
    op = Matmul(bool(layer.integer("trans_a")), bool(layer.integer("trans_b")))
    m, n, k = map(layer.integer, "mnk")
    blobs, operands = layer.inputs, list[Input]()
    for name, shape in (
        ("a", swapped((m, k), op.transpose_a)),
        ("b", swapped((k, n), op.transpose_b)),
    ):
        is_stored = layer.integer(f"constant_{name}")
        need(is_stored or blobs, f"has no operand {name}")
        operands.append(shape if is_stored else matrix(blobs.pop(0)))
    a, b = (tensor_of(x).shape for x in operands)
    rows, columns = swapped(a, op.transpose_a)[-2], swapped(b, op.transpose_b)[-1]
    if not layer.integer("constant_c"):
        # A vector that fits both ways is a row.
        is_column = blobs and blobs[0].rank == 2 and blobs[0].shape[1] != columns
        operands += [c.view(*c.shape, 1) if is_column else matrix(c) for c in blobs[:1]]
    elif layer.integer("broadcast_c") != -1:
        operands.append(layer.choice("broadcast_c", [(1,), (m, 1), (m, 1), (m, n), (n,)]))
    alpha, beta = layer.real("alpha", 1), layer.real("beta", 1)
    is_turned = layer.integer("output_transpose")

    def write(a: Value, b: Value, c: Value | None = None) -> Value:
        y = a.then(op, b)
        y = y if c is None else y + (c if beta == 1 else c * beta)
        y = y if alpha == 1 else y * alpha
        return y.then(Permute((0, 2, 1))) if is_turned else y

    is_plain = alpha == beta == 1 and not (is_turned or op.transpose_a)
    if is_plain and len(a) == 3 and len(b) == 2 and operands[2:] in ([], [(columns,)]):
        step = Step(InnerProduct(2, transpose=not op.transpose_b), operands)
    else:
        step = sketched(operands, write)
    rows, columns = swapped((rows, columns), bool(is_turned))
    between = [1] * bool(layer.integer("output_n1m"))
    result = (max(x.shape[0] for x in layer.inputs), rows, *between, columns)
    return dataclasses.replace(step, result=result, untested=quantised(layer))
