"""Graphs that update a tensor in place, with an alias that is lost or overlooked."""

import numpy as np

from opparity.ops.graphs.graph import Graph
from opparity.ops.indexing.assign import Assign
from opparity.ops.movement import Movement
from opparity.ops.mutants import mutant
from opparity.ops.mutants.graphs.rewriting import Term, rewriting
from opparity.ops.slicing import Select, Slice
from opparity.ops.tensor import Array


@mutant(Graph)
@rewriting
def view_taken_before_the_update(y: Term) -> Array | None:
    match y:
        case Term(Select() as view, [Term(Assign(), [old, _])]):
            return view.reference(old.value)
    return None


@mutant(Graph)
@rewriting
def overlapping_copy_made_element_by_element(y: Term) -> Array | None:
    match y:
        case Term(Assign() as op, [x, Term(Slice() as view, [source])]) if source is x:
            places, flat = np.arange(x.tensor.size).reshape(x.tensor.shape), x.value.flatten()
            for to, of in np.broadcast(op.region.reference(places), view.reference(places)):
                flat[to] = flat[of]
            return flat.reshape(x.tensor.shape)
    return None


@mutant(Graph)
@rewriting
def clone_before_an_update_dropped(y: Term) -> Array | None:
    match y:
        case Term(op, [Term(Assign(), [x, _]) as new, old]) if op and old is x:
            return (
                None if isinstance(op, Movement) else np.asarray(op.reference(new.value, new.value))
            )
    return None
