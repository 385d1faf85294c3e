"""What an operator's reference needs, estimated from shapes before anything is allocated."""

from dataclasses import dataclass

# Work is counted in steps: what NumPy takes to add one element, about a nanosecond.
ELEMENT_STEPS = 10
LOOP_STEPS = 4000
PRODUCTS_PER_STEP = 16
FORMULA_STEPS = 60
FORMULA_COPIES = 8


@dataclass(frozen=True)
class Workload:
    """What a reference needs beyond a few passes over its inputs and outputs."""

    work: int = 0
    tensor: int = 0
    """The elements of a padded or half-resized tensor."""
    scratch: int = 0
