"""The prototxt and weights of the `caffe` back end, through Relay's Caffe importer."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends._caps import RELAY_MODES
from opparity.harness.backends._special import SPECIAL
from opparity.harness.backends.caffe.classic import CLASSIC
from opparity.harness.backends.relay_caffe.models import MODELS
from opparity.harness.basics.errors import Unavailable
from opparity.harness.environments.environment import Environment
from opparity.ops.tensor import Array

CAFFE = Environment.builtin("caffe")

# Runs the generated module alone: to import the whole package takes seconds.
PRINT_SCHEMA = """
import importlib.util, runpy, sys
folder = importlib.util.find_spec("caffe").submodule_search_locations[0]
sys.stdout.buffer.write(runpy.run_path(folder + "/proto/caffe_pb2.py")["DESCRIPTOR"].serialized_pb)
"""


def caffe_schema() -> Mapping[str, Array]:
    """The importer takes Caffe's messages, but has no copy of their schema."""
    command = [str(CAFFE.python), "-I", "-c", PRINT_SCHEMA]
    printed = subprocess.run(command, capture_output=True, check=False)
    if printed.returncode:
        raise Unavailable(f"cannot read Caffe's schema: {printed.stderr.decode(errors='replace')}")
    return {"schema": np.frombuffer(printed.stdout, np.uint8)}


BACKEND = Backend(
    name="relay-caffe",
    summary="the same Caffe nets through TVM Relay's Caffe importer, at opt_level=3",
    dialect="prototxt.extended",
    driver=WORKER / "relay_caffe_driver.py",
    environment=Environment.builtin("relay"),
    known=Path(__file__).parent,
    precisions=(),
    modes=RELAY_MODES,
    ceilings=SPECIAL,
    models=MODELS,
    weights=("constant",),
    quick_compositions=CLASSIC,
    environ={"TOPHUB_LOCATION": "NONE"},
    target="llvm",
    build_cache=WORKER / "relay_cache.py",
    wrappers=(WORKER / "relay_rewrites.py",),
    needs=(CAFFE,),
    extra_constants=caffe_schema,
)
