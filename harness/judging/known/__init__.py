"""Known divergences: reading their files, and matching them to what a trial showed."""

from opparity.harness.judging.known.divergence import Divergence
from opparity.harness.judging.known.files import builtin, divergences_of, load

__all__ = ["Divergence", "builtin", "divergences_of", "load"]
