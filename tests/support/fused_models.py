"""Models of ONNX Runtime's own float operators, each with inputs for it."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opparity.harness.formats.onnx import CONTRIBUTED, UNOFFICIAL


def ints(*values):
    return np.array(values, np.int32)


def longs(*values):
    return np.array(values, np.int64)


class Net:
    """An operand is a value's name, None, the shape of an input, or an array that is fed."""

    def __init__(self, dtype="float32"):
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.nodes, self.feeds, self.stored = [], {}, {}

    def name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, tuple):
            operand = self.rng.standard_normal(operand).astype(self.dtype)
        self.feeds[name := f"x{len(self.feeds)}"] = operand
        return name

    def constant(self, array):
        self.stored[name := f"w{len(self.stored)}"] = np.asarray(array)
        return name

    def weight(self, *shape):
        values = self.rng.standard_normal(shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)
        return self.constant(values.astype(self.dtype))

    def standard(self, kind, *operands, outputs="y", domain="", **attributes):
        """`outputs` has a letter for each that is given, and a dash for each that is not."""
        name = f"{kind}{len(self.nodes)}"
        made = [f"{name}.{letter}" * (letter != "-") for letter in outputs]
        reads = list(map(self.name, operands))
        self.nodes.append(helper.make_node(kind, reads, made, name, domain=domain, **attributes))
        return made[0] if len(made) == 1 else made

    def add(self, kind, *operands, **attributes):
        domain = "" if kind in UNOFFICIAL else CONTRIBUTED
        return self.standard(kind, *operands, domain=domain, **attributes)

    def model(self):
        """Its outputs are the values that nothing reads."""
        read = {name for node in self.nodes for name in node.input} | {""}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [y for node in self.nodes for y in node.output if y not in read]
        # ONNX Runtime cannot infer the dtype of the scores.
        own = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            self.nodes,
            "fused",
            inputs,
            [
                helper.make_tensor_value_info(y, own, None)
                if y.endswith(".q")
                else helper.make_empty_tensor_value_info(y)
                for y in outputs
            ],
            [numpy_helper.from_array(x, name) for name, x in self.stored.items()],
        )
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid(CONTRIBUTED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def activations(n):
    x = (2, 3, 8)
    n.add("Gelu", x)
    n.add("BiasGelu", x, n.weight(8))
    n.add("FastGelu", x)
    n.add("FastGelu", x, n.weight(8))
    n.add("QuickGelu", x)
    n.add("QuickGelu", x, alpha=1.0)


def norms(n):
    x, w = (2, 3, 8), lambda: n.weight(8)
    n.add("LayerNormalization", x, w(), w(), epsilon=0.1)
    n.add("LayerNormalization", x, n.weight(3, 8), axis=1, outputs="ymg")
    n.add("SimplifiedLayerNormalization", x, w(), outputs="yg", stash_type=1)
    n.add("SkipLayerNormalization", x, x, w())
    n.add("SkipLayerNormalization", x, (1, 3, 8), w(), w(), w(), outputs="y--s", epsilon=0.1)
    n.add("SkipLayerNormalization", x, (3, 8), w(), None, w(), outputs="ymgs")
    n.add("SkipSimplifiedLayerNormalization", x, x, w(), outputs="y--s")
    n.add("SkipSimplifiedLayerNormalization", (3, 8), (3, 8), w(), w(), outputs="ymg")


def embeddings(n):
    ids, mask = ints([1, 4, 0], [6, 2, 2]), ints([1, 1, 0], [1, 1, 1])
    tables, affine = [n.weight(7, 8), n.weight(5, 8)], [n.weight(8), n.weight(8)]
    kind = "EmbedLayerNormalization"
    n.add(kind, ids, ids % 2, *tables, n.weight(2, 8), *affine, mask, outputs="yms")
    n.add(kind, ids, None, *tables, None, *affine, None, ints([4, 0, 2]), outputs="ym")


def products(n):
    n.add("FusedMatMul", (2, 4, 3), (5, 4), transA=1, transB=1, alpha=0.5)
    n.add("FusedMatMul", (3, 2, 2, 4), (5, 2, 2, 4), transBatchA=1, transBatchB=1, transB=1)
    n.add("TransposeMatMul", (4,), (4, 3), transA=1)
    w, c = n.weight(4, 5), n.weight(5)
    for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"):
        n.add("FusedGemm", (3, 4), w, c, activation=name)
    for name in ("LeakyRelu", "Elu", "ThresholdedRelu"):
        n.add("FusedGemm", (4, 3), w, c, transA=1, beta=2.0, activation=name, activation_alpha=0.3)
    n.add("FusedGemm", (3, 4), w, activation="Selu", activation_alpha=1.5, activation_gamma=1.1)
    n.add(
        "FusedGemm", (3, 4), w, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4
    )


def convolutions(n):
    x, w, b = (1, 2, 5, 4), n.weight(3, 2, 3, 3), n.weight(3)
    n.add("FusedConv", x, w, strides=[2, 1], auto_pad="SAME_UPPER", activation="Tanh")
    n.add("FusedConv", x, w, b, (1, 3, 3, 2), activation="Relu")
    n.add("FusedConv", x, w, b, activation="Clip", activation_params=[-0.5, 1.0])
    n.add(
        "FusedConv",
        x,
        w,
        None,
        (1, 3, 3, 2),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    )


def rotations(n):
    def add(x, positions, pairs, **attributes):
        n.add("RotaryEmbedding", x, positions, n.weight(9, pairs), n.weight(9, pairs), **attributes)

    add((2, 3, 16), longs([0, 1, 2], [8, 3, 5]), 4)
    add((2, 2, 3, 8), longs(4), 4, interleaved=1)
    add((2, 1, 16), longs([4], [1]), 2, num_heads=2, rotary_embedding_dim=4)


def masks(keys):
    """Each form for two samples of three queries."""
    flat = ints([1] * keys, [0, *[1] * (keys - 2), 0])
    return [None, ints(keys, 2), flat, np.stack([flat, flat[::-1], flat], 1)]


def projected_attention(n):
    def add(*others, width=24, **attributes):
        stored = n.weight(6, width), n.weight(width)
        n.add("Attention", (2, 3, 6), *stored, *others, num_heads=2, **attributes)

    for mask in [*masks(3), ints(3, 3, 0, 1), ints([1], [1])]:
        add(mask)
    add(masks(3)[2], mask_filter_value=-1.5, scale=0.3)
    add(masks(3)[2], mask_filter_value=float(np.finfo("f4").min))
    add(masks(3)[2], None, (1, 2, 3, 3), width=28, qkv_hidden_sizes=[8, 8, 12])
    add(masks(3)[2], unidirectional=1, outputs="yp")
    add(masks(5)[2], (2, 2, 2, 2, 4), unidirectional=1, outputs="yp")
    add(None, (2, 2, 2, 0, 4), unidirectional=1, outputs="yp")


def multi_head_attention(n):
    def add(*operands, **attributes):
        n.add("MultiHeadAttention", *operands, num_heads=2, **attributes)

    q, k, past = (2, 3, 8), (2, 5, 8), (2, 2, 2, 4)
    for mask in masks(5):
        add(q, k, (2, 5, 6), n.weight(22), mask)
    add(q, k, k, None, None, (2, 1, 3, 5), scale=0.3, outputs="ykvq")
    add(q, (2, 2, 5, 4), (2, 2, 5, 4), n.weight(24))
    add(q, q, q, n.weight(24), masks(5)[2], None, past, past, unidirectional=1, outputs="ykv")
    add(*[(2, 1, 8)] * 3, None, None, None, past, past, unidirectional=1, outputs="ykv")
    buffers, held = [(2, 2, 6, 4)] * 2, n.constant(ints(3))
    add(*[(2, 1, 8)] * 3, None, None, None, *buffers, held, outputs="ykv")


def group_query_attention(n):
    def add(length, held, last, total, *others, packed=False, **attributes):
        batch = len(last)
        qkv = [(batch, length, width) for width in (64, 32, 32)]
        qkv = [(batch, length, 128), None, None] if packed else qkv
        past = [None if held is None else (batch, 2, held, 16)] * 2
        lengths = ints(*last), n.constant(np.int32(total))
        attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(any(others[:1]))}
        outputs = "ykvq" if "qk_output" in attributes else "ykv"
        n.add("GroupQueryAttention", *qkv, *past, *lengths, *others, outputs=outputs, **attributes)

    angles = n.weight(9, 8), n.weight(9, 8)
    add(3, None, [2], 3)
    add(4, 0, [3, 1], 4, *angles, packed=True, local_window_size=2)
    add(3, 8, [1, 2], 3, *angles, rotary_interleaved=1)
    add(1, 4, [4, 2], 5, *angles, softcap=1.5, scale=0.3)
    add(1, 8, [2, 5], 6, *angles, packed=True, local_window_size=3)
    add(3, 2, [4], 5, *angles, longs([7, 0, 3]), (1, 4, 3, 5))
    add(3, 0, [2, 2], 3, *angles, longs([2, 0, 7], [5, 1, 1]), smooth_softmax=1)
    add(2, 8, [4], 5, None, None, None, None, n.weight(4), softcap=2.0)
    add(3, 0, [2, 1], 3, causal=0)
    add(2, 3, [4], 5, qk_output=1, softcap=1.5)
    add(3, 0, [2, 1], 3, qk_output=2)


FAMILIES = (
    activations,
    norms,
    embeddings,
    products,
    convolutions,
    rotations,
    projected_attention,
    multi_head_attention,
    group_query_attention,
)


def net_of(write, dtype="float32"):
    write(n := Net(dtype))
    return n


def encoder():
    """BERT, as ONNX Runtime's transformer optimiser leaves it."""
    n, ids = Net(), ints([1, 4, 0, 3, 3], [6, 2, 2, 0, 0])
    tables, mask = [n.weight(7, 16), n.weight(5, 16), None], ints([1] * 5, [1, 1, 1, 0, 0])

    def affine():
        return n.weight(16), n.weight(16)

    x, lengths = n.add("EmbedLayerNormalization", ids, None, *tables, *affine(), mask, outputs="ym")
    for _ in range(2):
        y = n.add("Attention", x, n.weight(16, 48), n.weight(48), lengths, num_heads=2)
        y = n.standard("MatMul", y, n.weight(16, 16))
        x = n.add("SkipLayerNormalization", y, x, *affine(), n.weight(16))
        y = n.add("BiasGelu", n.standard("MatMul", x, n.weight(16, 32)), n.weight(32))
        y = n.standard("MatMul", y, n.weight(32, 16))
        x = n.add("SkipLayerNormalization", y, x, *affine(), n.weight(16))
    return n


def decoder(length, held, spare=0):
    """An LLM in int4, as onnxruntime-genai's builder writes it, for new tokens after `held`."""
    n = Net()

    def product(x, width):
        packed = n.constant(n.rng.integers(256, size=(width, 1, 16), dtype=np.uint8))
        scales = n.constant(n.rng.uniform(0.02, 0.06, width).astype(np.float32))
        return n.add("MatMulNBits", x, packed, scales, K=32, N=width, bits=4, block_size=32)

    mask, one = n.name(np.ones((1, held + length), np.int64)), n.constant(longs(1))
    last = n.standard("Sub", n.standard("ReduceSum", mask, one), one)
    total = n.standard("Gather", n.standard("Shape", mask), n.constant(np.int64(1)))
    lengths = [n.standard("Cast", each, to=TensorProto.INT32) for each in (last, total)]
    angles = np.outer(range(12), 0.5 ** np.arange(8)).astype(np.float32)
    tables = n.constant(np.cos(angles)), n.constant(np.sin(angles))
    x = n.standard("Gather", n.weight(9, 32), longs(range(length)))
    y = n.add("SimplifiedLayerNormalization", x, n.weight(32))
    for _ in range(2):
        operands = product(y, 64), None, None, *[(1, 1, held + spare, 16)] * 2, *lengths, *tables
        heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
        y, *_ = n.add("GroupQueryAttention", *operands, outputs="ykv", **heads)
        norm = product(y, 32), x, n.weight(32)
        y, *_, x = n.add("SkipSimplifiedLayerNormalization", *norm, outputs="y--s")
    product(y, 9)
    return n
