"""The dialect for Relay's importer, which knows a little more than Caffe 1.0 does."""

from opparity.harness.dialects import prototxt
from opparity.harness.dialects.prototxt.builder import NetBuilder


class ExtendedBuilder(NetBuilder):
    extended = True
    roundings = ("round_mode",)


DIALECT = prototxt.DIALECT.built_by(ExtendedBuilder)
