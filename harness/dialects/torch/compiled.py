"""The dialect for `torch.compile`, where each spelling costs a compilation."""

import copy

from opparity.harness.dialects import torch

DIALECT = copy.copy(torch.DIALECT)
# The compiler removes the copies that make the layouts, and resolves a negative axis first.
DIALECT.for_every_case = ()
