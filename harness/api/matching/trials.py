"""A kernel's trials: each size, each data set, forward and backward."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opparity.harness.api.kernels import explained
from opparity.harness.api.matching.calls import Caller, KernelFault, Returned
from opparity.harness.api.matching.data import DATA_SETS, FedInputs, in_range
from opparity.harness.api.matching.memory import NAN, as_array
from opparity.harness.api.matching.reference import Function, NotExported, Reference
from opparity.harness.api.matching.resizing import resized
from opparity.harness.api.matching.symptoms import symptoms
from opparity.harness.api.matching.yardsticks import Answers, Outputs, as_fused
from opparity.harness.basics.errors import no_such
from opparity.harness.judging.yardsticks import BLUNT
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.oracle.gradients import make_cotangents
from opparity.ops.tensor import Array, Tensor


@dataclass(frozen=True)
class MatchOptions:
    grad: bool
    seed: int
    data: Sequence[str]
    vary: Sequence[str]
    sizes: Mapping[str, Sequence[int]] | None

    def __str__(self) -> str:
        stated = (f", {name}={value!r}" for name, value in vars(self).items() if value)
        return f"assert_matches(kernel, reference, *inputs{''.join(stated)})"


def judge_kernel(
    kernel: Function, reference: Function, inputs: Sequence[Any], options: MatchOptions
) -> None:
    __tracebackhide__ = True
    for name in set(options.data) - {"examples", *DATA_SETS}:
        raise ValueError(no_such("data set", name, ["examples", *DATA_SETS]))
    others = list(resized(inputs, options.vary, options.sizes))
    is_inference = torch.is_inference_mode_enabled() and not options.grad
    with _undisturbed(), torch.inference_mode(is_inference), np.errstate(all="ignore"):
        own = replace(options, vary=(), sizes=None)
        Trials(kernel, Reference(reference, inputs, options.grad), own).run()
        for name, size, given in others:
            own = replace(options, sizes={name: [size]})
            try:
                Trials(kernel, Reference(reference, given, options.grad), own).run()
            except Exception as failure:
                if isinstance(failure, NotExported) and size == 1 and options.sizes is None:
                    continue  # too small for a window, or for a batch's statistics
                failure.add_note(f"with {name}={size}")
                raise


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Leaves the random state as it was, and keeps cuDNN from its default of TF32."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    cudnn = torch.backends.cudnn
    kept = {name: getattr(cudnn, name) for name in ("enabled", "benchmark", "deterministic")}
    exact = cudnn.flags(**kept, allow_tf32=False) if devices else contextlib.nullcontext()
    with torch.random.fork_rng(devices), exact:
        yield


class Trials:
    """Those of one size."""

    def __init__(self, kernel: Function, reference: Reference, options: MatchOptions) -> None:
        self._kernel, self._reference, self._options = kernel, reference, options
        self._case = reference.whole.case
        if not self._case.outputs:
            raise ValueError("the reference returns no tensor and updates none")
        examples = {at: as_array(x) for at, x in reference.examples.items()}
        graph = as_fused(as_graph(self._case))
        if options.sizes:
            examples = {at: in_range(graph, at, x) for at, x in examples.items()}
        self._inputs = FedInputs(graph, examples, reference.values)
        self._wanted = self._differentiable() if options.grad else {}
        self._passed: dict[str, dict[str, Array]] = {}
        """Each output's values on each data set so far."""
        self._unjudged: dict[str, tuple[bool, float]] = {}
        """The least of each output, on a data set where it is not constant if there is one."""

    def run(self) -> None:
        __tracebackhide__ = True
        options, caller = self._options, Caller(self._kernel, self._reference, NAN)
        self._try("examples", caller, self._inputs.examples, replace(options, data=["examples"]))
        for name in (name for name in DATA_SETS if name in (options.data or DATA_SETS)):
            if answers := self._inputs.data_set(name, options.seed):
                self._try(name, caller, answers, replace(options, data=[name]))
        # New tensors show a kernel that kept the old ones, and a new mark an unwritten integer.
        caller = Caller(self._kernel, self._reference, 0)
        self._try("examples", caller, self._inputs.examples, options)
        for name, (_, share) in self._unjudged.items():
            if share >= BLUNT:
                raise ValueError(
                    f"{name} cannot be judged: on every data set, {share:.0%} or more of it is "
                    "undefined, or off by a quarter of its size and yet within rounding"
                )

    def _differentiable(self) -> dict[int, bool]:
        """The inputs whose gradients are asked for, and whether a kernel may leave each out."""
        steps, examples = as_graph(self._case).leaves, self._reference.examples
        for step in (step for step in steps if not step.case.op.has_gradient):
            raise ValueError(f"opparity has no gradient for {step.case.op.name}")
        auxiliary = {s.inputs[at] for s in steps for at in s.case.op.auxiliary(s.case.inputs)}
        is_marked = any(x.requires_grad for x in examples.values())
        wanted = dict.fromkeys(self._reference.trained(), False)
        for at, x in examples.items():
            is_trained = f"x{at}" not in auxiliary and at not in self._inputs.masks
            if x.requires_grad or (x.is_floating_point() and is_trained):
                wanted[at] = is_marked and not x.requires_grad
        if not wanted:
            raise ValueError("no input or parameter of the reference has a gradient")
        return wanted

    def _try(self, dataset: str, caller: Caller, answers: Outputs, again: MatchOptions) -> None:
        __tracebackhide__ = True
        reference, held = self._reference, caller.fill(answers.values)
        if any(x.tobytes() != answers.values[at].tobytes() for at, x in held.items()):
            answers = self._inputs.answers(held)
        cotangents = self._cotangents(dataset, answers.values) if self._wanted else []
        where = "the examples" if dataset == "examples" else f"the {dataset} data set"
        try:
            outputs, gradients = caller.call(self._wanted, cotangents)
            for y in outputs:
                self._judge(dataset, y, self._case.outputs[y.at], answers)
            if gradients := [
                g for g in gradients if g.tensor is not None or not self._wanted[g.at]
            ]:
                rights = answers.gradients(cotangents, reference.whole.detached)
                for g in gradients:
                    self._judge(dataset, g, self._case.inputs[g.at], rights)
        except KernelFault as fault:
            lines = [f"the kernel is wrong on {where}", *fault.args, f"repeat it with: {again}"]
            failure = AssertionError("\n  ".join(lines))
            copies = ((x.detach().clone(), held[at]) for at, x in reference.examples.items())
            vars(failure)["inputs"] = reference.arguments(
                x.copy_(torch.tensor(v)) for x, v in copies
            )
            raise failure from None
        except Exception as failure:
            failure.add_note(f"on {where}; repeat it with: {again}")
            raise

    def _cotangents(self, dataset: str, values: Sequence[Array]) -> list[Array | None]:
        """Those of one sign do not cancel in a sum, and so show a term that is left out."""
        returned = self._reference.whole.results.values()
        drawn = enumerate(make_cotangents(self._case, values, self._options.seed))
        kept = [dy if at in returned else None for at, dy in drawn]
        return [np.abs(dy) if dataset == "one_sign" and dy is not None else dy for dy in kept]

    def _judge(self, dataset: str, result: Returned, declared: Tensor, answers: Answers) -> None:
        name, at, tensor = result.name, result.at, result.tensor
        if tensor is None:
            if np.nan_to_num(answers.rights[at].value).any():
                raise KernelFault(
                    f"{name} is missing; if it needs none, let only the others require one"
                )
            return
        dtype, shape = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
        if dtype != declared.dtype:
            raise KernelFault(f"{name} has the wrong dtype: {dtype}, expected {declared.dtype}")
        if shape != list(declared.shape):
            raise KernelFault(
                f"{name} has the wrong shape: {shape}, expected {list(declared.shape)}"
            )
        actual, passed = as_array(tensor), self._passed.setdefault(name, {})
        if dataset in passed and actual.tobytes() == passed[dataset].tobytes():
            return
        judgement = answers.judge(at, declared, actual)
        if judgement.problem:
            lines = explained(judgement, f"{name}, {declared}")
            if judgement.share:
                lines.append(f"that is {judgement.share:,.1f} times what honest rounding can do")
            seen = symptoms(answers.rights[at], actual, passed.values(), declared.dtype)
            raise KernelFault(*lines, *(f"it looks like: {each}" for each in seen))
        passed[dataset] = actual
        if (least := self._unjudged.get(name, (True, 1.0))) >= (False, BLUNT):
            self._unjudged[name] = min(least, answers.unjudged(at, declared, actual))
