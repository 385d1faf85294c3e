"""`check` and `verify` as functions. They take the commands' options, so the two cannot drift."""

import argparse
import importlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Report

File = str | os.PathLike[str]


def check(*files: File, **options: Any) -> Report:
    """Run `opparity check` on the files, and return its report.

    Each keyword is one of the command's options, as in `backend=["caffe", "ncnn"]`,
    `input={"data": (1, 3, 224, 224)}` or `no_graphs=True`. Bad input raises `ValueError`.
    """
    return _report("check", files, options)


def verify(model: File, **options: Any) -> Report:
    """Run `opparity verify` on the model, and return its report.

    Each keyword is one of the command's options, as in `weights="net.caffemodel"` or
    `inputs="sample.npz"`; `inputs` may also be arrays by name. Bad input raises `ValueError`.
    """
    if not isinstance(options.get("inputs"), Mapping):
        return _report("verify", (model,), options)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "inputs.npz"), **options["inputs"])
        return _report("verify", (model,), {**options, "inputs": path})


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        valid = ", ".join(map(_keyword, filter(_is_long, self._option_string_actions)))
        raise ValueError(f"{message}; the options are: {valid}")


def _report(name: str, files: tuple[File, ...], options: dict[str, Any]) -> Report:
    command = importlib.import_module(f"opparity.harness.commands.{name}")
    parser = _Parser(add_help=False, allow_abbrev=False)
    command.configure(parser)
    # The caller's process may have threads, which make a fork unsafe.
    parser.set_defaults(processes="1")
    words = [word for key, value in options.items() for word in _words(key, value)]
    args = parser.parse_args([*words, "--", *(os.fspath(file) for file in files)])
    try:
        report: Report = command.report_of(args)
    except BadInput as problem:
        raise ValueError(str(problem)) from None
    return report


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
