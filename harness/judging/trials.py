"""Which trials a case gets: its data sets, its spellings, and the ways to pass its weights."""

from collections.abc import Sequence

from opparity.harness.dialects.dialect import Dialect
from opparity.harness.dialects.trial import PLAIN, Program, Spelling, Unsupported, Weights
from opparity.harness.judging.attempt import Sample, Variant
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops import special
from opparity.ops.case import Case, Origin
from opparity.ops.data import DATA_SETS, DataSet
from opparity.ops.operator import GRAPH
from opparity.ops.oracle.precisions import needs_one_sign
from opparity.ops.traits import SumOfProducts

LARGE_CASE = 1 << 20
"""Past this many elements, the dialect's other spellings run on the first data set only."""

LARGE_CHAIN = 1 << 14
"""Past this many, a model's chain runs on one data set. Its layers run alone on all of them."""

GRAPH_DATA_SETS: tuple[DataSet, ...] = ("integers", "normal", "wide", "edges")
"""Fresh weights would cost another build; the patterns have them among their near misses."""


def datasets(case: Case, with_special: bool = False) -> Sequence[DataSet]:
    if case.invalid or not all(any(t.size for t in side) for side in (case.inputs, case.outputs)):
        return DATA_SETS[:1]
    places = [*((origin,) for origin in case.origins), *case.chains]
    if places and all(any(at and at.small_integers for at in place) for place in places):
        return DATA_SETS[:2]
    more: list[DataSet] = ["one_sign"] if needs_one_sign(case) else []
    if case.op.name != GRAPH:
        # Next to "normal", whose build it shares.
        shared: list[DataSet] = ["wide_inputs"] if _is_weighted_product(case) else []
        last: list[DataSet] = ["special"] if with_special and special.applies(case) else []
        return [*DATA_SETS[:2], *shared, *DATA_SETS[2:], *more, *last]
    return ["normal"] if case.chains and case.size > LARGE_CHAIN else (*GRAPH_DATA_SETS, *more)


def _is_weighted_product(case: Case) -> bool:
    return isinstance(case.op, SumOfProducts) and bool(case.op.weights(case.inputs))


def takes(weights: Weights, dataset: DataSet, case: Case, runtime: Runtime) -> bool:
    """Whether a data set runs with such weights. Where builds are slow, few constants do.

    A product treats all weights alike, and a build with fed weights serves every data set.
    """
    has_weights = case.op.name != GRAPH and case.op.weights(case.inputs)
    if not (runtime.backend.build_cache and weights == "constant" and has_weights):
        return dataset != "wide_inputs"
    if dataset not in (*DATA_SETS, "one_sign") or len(datasets(case)) == 1:
        return True
    is_fed_too = "fed" in weight_ways(case, runtime)
    if _is_weighted_product(case):
        return dataset == "normal" or (dataset in ("integers", "one_sign") and not is_fed_too)
    return dataset in ("normal", "fresh") or not is_fed_too


def is_bare(origin: Origin) -> bool:
    """Whether an origin stands for no model's layer, as in a case file that someone wrote."""
    return not (origin.type or origin.dialect)


def spellings(case: Case, dialect: Dialect, as_written: bool) -> list[str]:
    origins = [origin for origin in case.origins if not origin.unspecified]
    if case.origins and not origins:
        reason = case.origins[0].unspecified
        raise Unsupported(f"the standard leaves the result open, and runtimes differ: {reason}")
    own = [dialect.spelling_of(case, origin) for origin in origins]
    own += [dialect.spelling_of_chain(case, chain) for chain in case.chains]
    hunted = [o.spelling for o in origins if o.spelling and o.dialect == dialect.name]
    if hunted and all(origin.spelling for origin in origins):
        return list(dict.fromkeys(hunted))
    if as_written and own and not any(map(is_bare, origins)):
        return list(dict.fromkeys(map(str, own)))
    return dialect.spellings(case)


def weight_ways(case: Case, runtime: Runtime) -> Sequence[Weights]:
    if case.op.name == GRAPH:
        return ["constant"]  # a graph says itself which inputs are stored
    # A model ships its weights as constants, so `check` has no need of the other way.
    is_layer = not any(origin.spelling or is_bare(origin) for origin in case.origins)
    one_way = (runtime.settings.as_written and is_layer) or not case.op.weights(case.inputs)
    return runtime.backend.weights[: 1 if one_way else None]


def variants(case: Case, runtime: Runtime) -> list[Variant]:
    dialect, ways = runtime.dialect, weight_ways(case, runtime)
    return [
        Variant(spelling, way)
        for spelling in spellings(case, dialect, runtime.settings.as_written)
        for way in ways
        if way == "fed" or len(ways) == 1 or dialect.is_worth_constants(spelling)
    ]


def distinct_variants(sample: Sample, runtime: Runtime) -> dict[Variant, Program]:
    """The variants whose programs differ. Raises `Unsupported` if there is none."""
    case, as_written = sample.case, runtime.settings.as_written
    distinct: dict[object, tuple[Variant, Program]] = {}
    reasons = []
    for variant in variants(case, runtime):
        try:
            program = variant.lower(sample, runtime)
        except Unsupported as reason:
            reasons.append(reason)
            continue
        # `check` answers for each layer by its own spelling, so none may stand in for another.
        own = variant.spelling if as_written and not any(map(is_bare, case.origins)) else None
        shape = own, program.source, str(program.settings), tuple(program.feeds)
        distinct.setdefault(shape, (variant, program))
    if not distinct:
        raise reasons[0]
    return dict(distinct.values())


def is_own(spelling: str, case: Case) -> bool:
    """Whether a spelling is plain, or the one in which a document or a hunt gave the case."""
    named = any(origin.spelling == spelling for origin in case.origins)
    return spelling == PLAIN or named or Spelling.of(spelling).is_written
