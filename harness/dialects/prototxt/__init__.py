"""Cases as Caffe nets. Importing a module registers its lowerings."""

from opparity.harness.basics.modules import import_members
from opparity.harness.dialects.prototxt.builder import DIALECT

import_members(__name__)

__all__ = ["DIALECT"]
