"""`--dynamic`: a build that was right on its first shape gets a second."""

from dataclasses import replace

from opparity.harness.dialects.dialect import Program, Trial
from opparity.harness.dialects.dynamic_shapes import feeds_for, values_of
from opparity.harness.judging.attempt import Attempt, Sample, Variant, attempt, remarked
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.oracle.expected import expect

ONE_SHAPE = "in a spelling that fits no second shape, the batch was open but got only one"


def attempt_shapes(sample: Sample, variant: Variant, program: Program, runtime: Runtime) -> Attempt:
    """Runs a trial, with `--dynamic` on a second shape too, and returns the first failure."""
    first = attempt(sample, variant, program, runtime)
    if first.verdict != "pass" or not runtime.settings.dynamic or sample.wanted:
        return first
    if (found := second_shape(sample, variant, program, runtime)) is None:
        return replace(first, note=first.note or ONE_SHAPE)
    other, refed = found
    if other.is_undefined or (second := attempt(other, variant, refed, runtime)).verdict == "pass":
        return first
    return remarked(second, f" (on the second shape, {', '.join(map(str, other.case.inputs))})")


def second_shape(
    sample: Sample, variant: Variant, program: Program, runtime: Runtime
) -> tuple[Sample, Program] | None:
    case, dataset = program.second, sample.dataset
    if case is None:
        return None
    values = values_of(case, program, sample.values, dataset, runtime.settings.seed)
    trial = Trial(case, variant.spelling, values, variant.weights == "constant", runtime.opset)
    if (feeds := feeds_for(runtime.dialect, runtime.fixed_program_of, program, trial)) is None:
        return None
    # A part of a graph keeps computed values, which need not be small integers.
    expected = expect(case, values, "normal" if dataset == "integers" else dataset)
    refed = replace(program, feeds=feeds, earlier=program.feeds)
    return Sample(case, dataset, values, expected, resized_from=sample), refed
