"""ncnn's param format. Importing a module registers its lowerings."""

from opparity.harness.basics.modules import import_members
from opparity.harness.dialects.ncnn.language import DIALECT

import_members(__name__)

__all__ = ["DIALECT"]
