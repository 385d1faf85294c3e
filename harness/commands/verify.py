"""Run a model's own file with its weights and an input, and say where it comes out wrong."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from opparity.harness.backend import NATIVE
from opparity.harness.commands import options
from opparity.harness.commands.options import documents, gate
from opparity.harness.judging.results import Report
from opparity.harness.runtimes import cache
from opparity.harness.verifying.verification import verify

FOR_GENERATED_CASES = ("--op", "--no-graphs", "--opset", "--data", "--grad")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"--backend {NATIVE} is the default here. It stands for the back ends that read the "
        "file's own format."
    )
    add = parser.add_argument
    documents.add_model_arguments(parser, model="ONNX, .pt2, a prototxt or an ncnn param")
    add("--weights", type=Path, metavar="FILE", help="a caffemodel or a bin (default: generated)")
    documents.add_sample_options(parser)
    unused = argparse.ArgumentParser()

    def add_if_it_applies(option: str, **details: Any) -> None:
        (unused if option in FOR_GENERATED_CASES else parser).add_argument(option, **details)

    options.add_trial_options(add_if_it_applies)
    parser.set_defaults(**vars(unused.parse_args([])))
    options.add_report_options(add)
    options.add_values_option(add)
    gate.add_gate_options(add)
    options.add_ignored_processes_option(add)
    documents.add_limit_options(parser)


def run(args: argparse.Namespace) -> int:
    report = report_of(args, keep=True)
    kept = cache.kept_report(report.run.selection, report.run.seed)
    folder = Path(args.report) if args.report else kept if kept.exists() else None
    return gate.answer(args, report, folder)


def report_of(args: argparse.Namespace, keep: bool = False) -> Report:
    """`args.inputs` may also hold arrays by name, which then reach no file."""
    [model] = documents.models_from(args, "model", if_missing="verify needs a MODEL")
    names = args.backend or [NATIVE]
    args.backend = ["all" if name == NATIVE else name for name in names]
    return verify(
        model,
        args.weights,
        args.inputs,
        names,
        options.settings_from(args),
        args.report,
        named=dict(map(documents.given_input, args.input)),
        gated=partial(gate.gated, args),
        limits=documents.limits_from(args),
        history=args.history,
        keep=keep,
    )
