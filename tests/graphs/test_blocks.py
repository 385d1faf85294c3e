"""A block that does not fit is out of scope, so that a hunt draws another."""

import pytest

from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.suite.blocks import select
from opparity.ops.tensor import OutOfScope


def test_nothing_is_selected_from_an_empty_axis():
    with pytest.raises(OutOfScope):
        select(Sketch().input(0), Draws(min))
