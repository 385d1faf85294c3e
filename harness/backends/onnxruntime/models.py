"""The wrong answers that ONNX Runtime's known faults give."""

from opparity.harness.backend import Models
from opparity.harness.backends import _models
from opparity.harness.backends._fusions import misread, usual_norm

MODELS: Models = {
    "padded-without-dilation": _models.padded_without_dilation,
    "usual-norm": misread(usual_norm),
}
