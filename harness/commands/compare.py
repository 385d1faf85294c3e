"""Say where a converted or quantised model leaves its source. It needs no runtime."""

import argparse
import math
from functools import partial
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.commands import options
from opparity.harness.commands.options import documents, gate
from opparity.harness.commands.options.project import load_project
from opparity.harness.comparing.comparison import Request, Side, compare
from opparity.harness.judging.results import Report
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying.samples import samples_of


def configure(parser: argparse.ArgumentParser) -> None:
    add, formats = parser.add_argument, "ONNX, .pt2, a prototxt, or an ncnn or PNNX param"
    documents.add_model_arguments(parser, source=formats, converted="the same")
    add("--source-weights", type=Path, metavar="FILE", help="the source's caffemodel or bin")
    add("--weights", type=Path, metavar="FILE", help="the converted model's")
    documents.add_sample_options(parser)
    add(
        "--pair",
        action="append",
        default=[],
        metavar="NAME=NAME",
        help="an input or output of the source, and its name in the converted model; repeatable",
    )
    add("--min-snr", type=float, metavar="DB", help="exit 1 if an output is noisier (default: 20)")
    add("--seed", type=int, default=0, metavar="N", help="the seed of all data (default: 0)")
    options.add_report_options(add)
    options.add_values_option(add)
    gate.add_gate_options(add)
    options.add_ignored_processes_option(add)
    documents.add_limit_options(parser)


def run(args: argparse.Namespace) -> int:
    return gate.answer(args, report_of(args), args.report and Path(args.report))


def report_of(args: argparse.Namespace) -> Report:
    lack = "compare needs a SOURCE and a CONVERTED model"
    source, converted = documents.models_from(args, "source", "converted", if_missing=lack)
    project = load_project()
    least = project.min_snr if args.min_snr is None else args.min_snr
    if not (math.isfinite(least) and abs(least) <= 300):
        raise BadInput("--min-snr takes a number of decibels, from -300 to 300")
    if not 0 <= args.seed < 2**53:
        raise BadInput("--seed takes a number from 0 up to 2^53")
    limits = documents.limits_from(args)
    request = Request(
        Side(source, args.source_weights),
        Side(converted, args.weights),
        dict(text.partition("=")[::2] for text in args.pair),
        least,
        Settings(seed=args.seed, keep_values=args.keep_values or project.keep_values),
        limits,
    )
    samples = samples_of(args.inputs, dict(map(documents.given_input, args.input)), limits)
    report, history = (text and Path(text) for text in (args.report, args.history))
    return compare(request, samples, report, history, partial(gate.gated, args))
