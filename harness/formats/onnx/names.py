"""What ONNX calls operators, modes and dtypes."""

import functools

import numpy as np
from onnx import helper

from opparity.ops import binary, unary
from opparity.ops.logic import Relation
from opparity.ops.quantised import integer_products
from opparity.ops.reductions import cumulative, min_prod_l2, reduce
from opparity.ops.unary import elementary, gaussian, piecewise, smooth

FUNCTIONS: dict[type[unary.Unary], str] = {
    **{op: op.__name__ for op in (unary.Abs, unary.Neg, unary.Exp, unary.Log, unary.Sqrt)},
    **{op: op.__name__ for op in (smooth.Sigmoid, smooth.Tanh, smooth.Softsign)},
    smooth.ELU: "Elu",
    smooth.SELU: "Selu",
    piecewise.HardSigmoid: "HardSigmoid",
    piecewise.HardShrink: "Shrink",
    gaussian.Erf: "Erf",
    gaussian.GELU: "Gelu",
    **{op: op.__name__ for op in elementary.ELEMENTARY},
}
"""The operators that are one node, with attributes of the same names."""

BINARY: dict[type[binary.Binary], str] = {
    **{op: op.__name__ for op in (binary.Add, binary.Sub, binary.Mul, binary.Div, binary.Pow)},
    binary.Maximum: "Max",
    binary.Minimum: "Min",
}

REDUCTIONS: dict[type[reduce.Reduction], str] = {
    reduce.ReduceSum: "ReduceSum",
    reduce.ReduceMean: "ReduceMean",
    reduce.ReduceAsum: "ReduceL1",
    reduce.ReduceSumsq: "ReduceSumSquare",
    reduce.ReduceMax: "ReduceMax",
    reduce.ReduceLogsumexp: "ReduceLogSumExp",
    min_prod_l2.ReduceMin: "ReduceMin",
    min_prod_l2.ReduceProd: "ReduceProd",
    min_prod_l2.ReduceL2: "ReduceL2",
}

CUMULATIVE: dict[type[cumulative.Cumulative], str] = {
    cumulative.CumSum: "CumSum",
    cumulative.CumProd: "CumProd",
}

INTEGER_PRODUCTS: dict[type[integer_products.IntegerProduct], str] = {
    integer_products.ConvInteger: "ConvInteger",
    integer_products.MatmulInteger: "MatMulInteger",
    integer_products.QLinearConv: "QLinearConv",
    integer_products.QLinearMatmul: "QLinearMatMul",
}

RELATIONS: dict[Relation, str] = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

NEAREST_MODES = {
    "floor": "floor",
    "ceil": "ceil",
    "half_down": "round_prefer_floor",
    "half_up": "round_prefer_ceil",
}


@functools.cache
def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
