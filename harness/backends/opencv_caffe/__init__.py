"""The prototxt and weights of the `caffe` back end, through OpenCV's Caffe importer."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend, Modes
from opparity.harness.backends._caps import BLAS, OPENCV, by_variables
from opparity.harness.backends.caffe import RUNNING_SUM
from opparity.harness.backends.caffe.classic import CLASSIC
from opparity.harness.backends.opencv import FILLED_MEMORY
from opparity.harness.backends.opencv_caffe.models import CEILINGS, MODELS
from opparity.harness.backends.opencv_caffe.winograd import WINOGRAD
from opparity.harness.environments.environment import Environment

BACKEND = Backend(
    name="opencv-caffe",
    summary="the same Caffe nets through the Caffe importer of OpenCV 4's dnn module",
    dialect="prototxt.opencv",
    driver=WORKER / "opencv_driver.py",
    environment=Environment.builtin("opencv-caffe"),
    known=Path(__file__).parent,
    precisions=(),
    modes=Modes(isa=by_variables(OPENCV, BLAS), dynamic=True, threads=True),
    weights=("constant",),
    quick_compositions=CLASSIC,
    unoptimised={"optimise": False},
    ceilings=CEILINGS,
    models=MODELS,
    allowances=(RUNNING_SUM, WINOGRAD),
    environ=FILLED_MEMORY,
    lacks_operator="Can't create layer",
    in_native=False,
)
