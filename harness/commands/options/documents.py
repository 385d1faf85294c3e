"""The options of the commands that read documents."""

import argparse
import dataclasses
import re
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import warn
from opparity.harness.readers.derive import Derived, derive
from opparity.harness.readers.limits import Limits, option
from opparity.ops.tensor import Shape


def add_document_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=1x3x224x224",
        help="an input's shape, NAME= for a scalar, or an open axis's extent; repeatable",
    )
    add_limit_options(parser)


def add_model_arguments(parser: argparse.ArgumentParser, **helps: str) -> None:
    """They are not required, since argparse takes those after `--inputs` for more of its paths."""
    for name, text in helps.items():
        parser.add_argument(name, type=Path, metavar=name.upper(), help=text).required = False


def models_from(args: argparse.Namespace, *names: str, if_missing: str) -> list[Path]:
    """The models' paths. Those that `--inputs` has taken go back, but it keeps its first."""
    paths = [path for name in names if (path := getattr(args, name))]
    kept = len(args.inputs) - (len(names) - len(paths))
    if len(paths) < len(names) and kept < 1:
        raise BadInput(if_missing)
    args.inputs, taken = args.inputs[:kept], args.inputs[kept:]
    return [*paths, *taken]


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs",
        action="extend",
        nargs="+",
        default=[],
        type=Path,
        metavar="PATH",
        help="one sample or several: npz, npy, safetensors, .pb, Polygraphy's JSON, or a folder "
        "such as test_data_set_0 (default: generated)",
    )
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE|NAME=FILE",
        help="one input's shape, as in data=1x3x224x224, its values, or an open axis's extent, as "
        "in past_sequence_length=0; repeatable",
    )


def add_limit_options(parser: argparse.ArgumentParser, *names: str) -> None:
    group = parser.add_argument_group("limits")
    for limit in dataclasses.fields(Limits):
        if limit.name in names or not names:
            text = f"{limit.metadata['help']} (default: {limit.default:,})"
            group.add_argument(
                option(limit.name),
                dest=limit.name,
                type=int,
                default=limit.default,
                metavar="N",
                help=text,
            )


def limits_from(args: argparse.Namespace) -> Limits:
    return Limits(**{limit.name: getattr(args, limit.name) for limit in dataclasses.fields(Limits)})


def derive_from(args: argparse.Namespace, with_chains: bool = False) -> Derived:
    """Reads the files, and prints the readers' warnings."""
    shapes = dict(map(input_shape, args.input))
    is_dynamic, will_run = getattr(args, "dynamic", False), "backend" in args
    derived = derive(args.files, shapes, limits_from(args), with_chains, is_dynamic, will_run)
    warn(*derived.warnings)
    return derived


def input_shape(text: str) -> tuple[str, Shape]:
    name, _, shape = text.rpartition("=")
    if not name or not re.fullmatch(r"([0-9]{1,18}([x,][0-9]{1,18})*)?", shape):
        raise BadInput(f"--input takes a name and a shape, as in data=1x3x224x224, not {text!r}")
    return name, tuple(map(int, re.findall("[0-9]+", shape)))


def given_input(text: str) -> tuple[str, Shape | Path]:
    try:
        return input_shape(text)
    except BadInput:
        name, _, file = text.partition("=")
        if name and (Path(file).suffix[1:].isalpha() or Path(file).is_file()):
            return name, Path(file)
        raise BadInput(
            "--input takes a name and a shape or a file, as in data=1x3x224x224 or "
            f"data=image.npy, not {text!r}"
        ) from None
