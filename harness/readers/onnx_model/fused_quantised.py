"""What ONNX Runtime's dynamic quantiser makes of its fused transformer layers."""

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.contributed import scaled_product, with_grid
from opparity.harness.readers.onnx_model.fused import Fused, fuses, unmasked
from opparity.harness.readers.onnx_model.fused_attention import HEADS, self_attention
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gather
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.quantised.quantize import Dequantize

TABLES = ("words", "positions", "segments", "gamma", "beta")
GRIDS = [f"{table}_{part}" for part in ("scale", "zero") for table in TABLES]


@fuses(
    "QAttention",
    "x weights bias x_scale weights_scale mask x_zero weights_zero past",
    **HEADS,
    do_rotary=0,
    past_present_share_buffer=0,
)
def attention(f: Fused) -> list[Value]:
    return self_attention(f, f.plus(scaled_product(f, with_grid(f, 3, 6), 1, 4, 7), "bias"))


@fuses(
    "QEmbedLayerNormalization",
    " ".join(["ids", "segment_ids", *TABLES, "mask", *GRIDS]),
    epsilon=1e-12,
)
def embed_layer_norm(f: Fused) -> list[Value]:
    def real(table: str, rows: Value | None = None) -> Value:
        grid = (f.literal(f.names.index(f"{table}_{part}")) for part in ("scale", "zero"))
        return (f[table].then(Gather(0), rows) if rows else f[table]).then(Dequantize(), *grid)

    need(f["ids"].rank == 2, "its input_ids are no matrix")
    total = real("words", f["ids"]) + real("positions", f.steps(f["ids"].shape[1]))
    if "segment_ids" in f:
        total = total + real("segments", f["segment_ids"])
    norm = LayerNorm(2, epsilon=f.get("epsilon"), bias=True)
    return [total.then(norm, real("gamma"), real("beta")), unmasked(f)]
