"""The operators of speech and vision that no net of Caffe's layers computes."""

from opparity.harness.dialects.prototxt.builder import DIALECT
from opparity.ops.ctc_loss import CtcLoss
from opparity.ops.detection import NonMaxSuppression, RoiAlign
from opparity.ops.fractional_pool import FractionalMaxPool
from opparity.ops.sampling import GridSample
from opparity.ops.unfolding import MaxUnpool

DIALECT.cannot_express(FractionalMaxPool, reason="Caffe has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="Caffe has no CTC loss")
DIALECT.cannot_express(GridSample, RoiAlign, reason="no Caffe layer samples at coordinates")
DIALECT.cannot_express(MaxUnpool, reason="no Caffe layer scatters to indices")
DIALECT.cannot_express(NonMaxSuppression, reason="no Caffe layer sorts or suppresses boxes")
