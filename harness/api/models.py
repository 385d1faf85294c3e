"""`check`, `verify` and `compare` as functions. They parse the commands' own options."""

import argparse
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.judging.results import Report, Size
from opparity.harness.report import outcomes
from opparity.harness.runtimes.ssh import log_out

File = str | os.PathLike[str]
Inputs = File | Mapping[str, ArrayLike]
Names = str | Sequence[str]


class ReportOptions(TypedDict, total=False):
    """The options of all three commands. None stands for the default."""

    input: Mapping[str, Sequence[int] | int | File] | Names | None
    seed: int | None
    processes: int | str | None
    report: File | None
    history: File | None
    keep_values: bool
    min_coverage: float | None
    baseline: File | None
    max_file_mb: int | None
    max_external_mb: int | None
    max_text_mb: int | None
    max_nesting: int | None
    max_nodes: int | None
    max_iterations: int | None
    max_elements: int | None
    max_memory_mb: int | None
    max_work: int | None


class ModelOptions(ReportOptions, total=False):
    backend: Names | None
    backends: Names | None
    python: Mapping[str, File] | Names | None
    target: Mapping[str, str] | Names | None
    precision: Names | None
    machine: Names | None
    device: Names | None
    isa: str | None
    dynamic: bool
    threads: int | None
    timeout: float | None
    no_cache: bool
    known: File | Sequence[File] | None
    no_known: bool


class CheckOptions(ModelOptions, total=False):
    op: Names | None
    no_graphs: bool
    opset: int | None
    data: Names | None
    grad: bool
    size: Size | None
    case: Names | None
    sample: int | None
    shard: str | None


class VerifyOptions(ModelOptions, total=False):
    weights: File | None
    inputs: Inputs | Sequence[Inputs] | None


class CompareOptions(ReportOptions, total=False):
    weights: File | None
    source_weights: File | None
    inputs: Any
    pair: Mapping[str, str] | Names | None
    min_snr: float | None


@dataclass(frozen=True, kw_only=True)
class ModelReport(Report):
    @property
    def status(self) -> Exit:
        """The integer with which the command would exit."""
        return outcomes.status(self)


def check(*files: File, **options: Unpack[CheckOptions]) -> ModelReport:
    """Run `opparity check` on the files, and return its report.

    Each keyword is one of the command's options, as in `backend=["caffe", "ncnn"]`,
    `input={"data": (1, 3, 224, 224)}` or `no_graphs=True`. Bad input raises `ValueError`.
    """
    return _report("check", files, options)


def verify(model: File, **options: Unpack[VerifyOptions]) -> ModelReport:
    """Run `opparity verify` on the model, and return its report.

    Each keyword is one of the command's options, as in `weights="net.caffemodel"` or
    `inputs="sample.npz"`; `inputs` may also be arrays by name, or a list of either for several
    samples. Bad input raises `ValueError`.
    """
    inputs = sample_sources(options.get("inputs"))
    return _report("verify", (model,), {**options, "inputs": None}, inputs=inputs)


def compare(source: Any, converted: File, **options: Unpack[CompareOptions]) -> ModelReport:
    """Run `opparity compare` on the two models, and return its report.

    Keywords are as for `verify`, with `source_weights`, `min_snr` and `pair`. The source may be a
    `torch.nn.Module`, and `inputs` then its arguments. Bad input raises `ValueError`.
    """
    given, rest = options.get("inputs"), {**options, "inputs": None}
    if isinstance(source, str | os.PathLike):
        return _report("compare", (source, converted), rest, inputs=sample_sources(given))
    from opparity.harness.api.modules import exported

    with exported(source, converted, options) as (path, inputs):
        return _report("compare", (path, converted), {**rest, "input": None}, inputs=inputs)


def sample_sources(inputs: Inputs | Sequence[Inputs] | None) -> list[Inputs]:
    """The keyword `inputs` as the list that `--inputs` makes."""
    some: list[Any] = (
        list(inputs) if isinstance(inputs, list | tuple) else [inputs] * (inputs is not None)
    )
    if not all(isinstance(each, str | os.PathLike | Mapping) for each in some):
        raise ValueError("inputs takes a path, arrays by name, or a list of those")
    return [{k: np.asarray(x[k]) for k in x} if isinstance(x, Mapping) else x for x in some]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        valid = ", ".join(map(_keyword, filter(_is_long, self._option_string_actions)))
        raise ValueError(f"{message}; the options are: {valid}")


def _report(
    name: str, files: tuple[File, ...], options: Mapping[str, Any], **parsed: object
) -> ModelReport:
    command = importlib.import_module(f"opparity.harness.commands.{name}")
    parser = _Parser(add_help=False, allow_abbrev=False)
    command.configure(parser)
    # The caller's process may have threads, which make a fork unsafe.
    parser.set_defaults(processes="1", **parsed)
    words = [word for key, value in options.items() for word in _words(key, value)]
    args = parser.parse_args([*words, "--", *(os.fspath(file) for file in files)])
    try:
        report = command.report_of(args)
    except BadInput as problem:
        raise ValueError(str(problem)) from None
    finally:
        log_out()
    return ModelReport(**vars(report))


def _is_long(option: str) -> bool:
    return option.startswith("--")


def _keyword(option: str) -> str:
    return option.removeprefix("--").replace("-", "_")


def _words(key: str, value: Any) -> Iterator[str]:
    option = f"--{'backend' if key == 'backends' else key.replace('_', '-')}"
    if isinstance(value, Mapping):
        for name, given in value.items():
            text = "x".join(map(str, given)) if isinstance(given, tuple | list) else given
            yield f"{option}={name}={text}"
    elif isinstance(value, tuple | list):
        yield from (f"{option}={each}" for each in value)
    elif value is True:
        yield option
    elif value is not None and value is not False:
        yield f"{option}={value}"
