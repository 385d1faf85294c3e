"""Cases as MindSpore's primitives and functions. Importing a module registers its lowerings."""

from opparity.harness.basics.modules import import_members
from opparity.harness.dialects.mindspore.builder import DIALECT

import_members(__name__)

__all__ = ["DIALECT"]
