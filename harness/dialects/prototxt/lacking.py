"""The operators that Caffe's layers cannot be made to compute."""

from opparity.harness.dialects.prototxt.builder import DIALECT, ONLY_FLOAT32
from opparity.ops import logic
from opparity.ops.indexing import gather, ranking, scatter
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.quantised.integer_products import PRODUCTS
from opparity.ops.quantised.quantize import CONVERSIONS
from opparity.ops.reductions import cumulative
from opparity.ops.reductions.min_prod_l2 import ReduceProd
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import GridSample
from opparity.ops.spatial.unfolding import MaxUnpool
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import Erf

DIALECT.cannot_express(FractionalMaxPool, reason="Caffe has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="Caffe has no CTC loss")
DIALECT.cannot_express(GridSample, RoiAlign, reason="no Caffe layer samples at coordinates")
DIALECT.cannot_express(MaxUnpool, reason="no Caffe layer scatters to indices")
DIALECT.cannot_express(NonMaxSuppression, reason="no Caffe layer sorts or suppresses boxes")
DIALECT.cannot_express(
    *(logic.Compare, logic.Bitwise, logic.Invert, logic.BitShift, logic.Classify, logic.Where),
    *(ranking.TopK, ranking.ArgMax, *CONVERSIONS, *PRODUCTS),
    reason=ONLY_FLOAT32,
)
DIALECT.cannot_express(
    *(gather.Gather, gather.GatherElements, gather.GatherND),
    *(scatter.ScatterElements, scatter.ScatterND),
    reason="Caffe has no layer that gathers or scatters along any axis",
)
DIALECT.cannot_express(
    *(*ELEMENTARY, Erf, logic.Mod, Trilu, ReduceProd),
    *(cumulative.CumSum, cumulative.CumProd, cumulative.LogCumSumExp),
    reason="Caffe has no such layer",
)
