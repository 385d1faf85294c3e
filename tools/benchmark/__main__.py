"""Measures speed and memory, each as a ratio within this one run."""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

from opparity.harness.runtimes.info import this_machine
from opparity.harness.threads import usable_cores, use_one_thread

use_one_thread()

import chain_cost  # noqa: E402  (NumPy must see the thread count)
import conversions  # noqa: E402
import first_run  # noqa: E402
import gradient_cost  # noqa: E402
import hunting  # noqa: E402
import notebook  # noqa: E402
import over_ssh  # noqa: E402
import peak_memory  # noqa: E402
import planted_faults  # noqa: E402
import precisions  # noqa: E402
import scaling  # noqa: E402
import verifying  # noqa: E402


def main() -> None:
    parts = {
        "first-run": first_run.figures,
        "notebook": notebook.figures,
        "oracle": lambda _: scaling.oracle_figures(),
        "derive": lambda scratch: scaling.derive_figures(args.dump, scratch),
        "chains": lambda scratch: chain_cost.figures(args.model, scratch),
        "report": scaling.report_figures,
        "gradients": lambda _: gradient_cost.figures(),
        "hunt": hunting.figures,
        "precisions": precisions.figures,
        "verify": lambda scratch: verifying.figures(args.minilm, scratch),
        "large": verifying.large_figures,
        "models": lambda _: verifying.sample_figures(args.sample),
        "allclose": lambda scratch: planted_faults.figures(args.minilm, args.resnet, scratch),
        "mistakes": lambda scratch: conversions.planted(args.minilm, args.resnet, scratch),
        "advice": lambda scratch: conversions.quantised(args.minilm, scratch),
        "export": conversions.exported,
        "kernels": lambda scratch: importlib.import_module("kernels").figures(scratch),
        "memory": peak_memory.figures,
        "ssh": over_ssh.figures,
    }
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("--dump", type=Path, help="the ESRGAN dump, for the figures of derive")
    parser.add_argument("--model", type=Path, help="ResNet-50's prototxt, for the cost of chains")
    parser.add_argument("--minilm", type=Path, help="MiniLM in ONNX, for verify and planted faults")
    parser.add_argument("--resnet", type=Path, help="ResNet-18's safetensors, for planted faults")
    parser.add_argument(
        "--sample", type=Path, nargs=2, action="append", help="an ONNX model and its inputs' npz"
    )
    parser.add_argument("--only", action="append", choices=parts, help="repeatable")
    args = parser.parse_args()
    needs = ("dump", "derive"), ("model", "chains"), ("minilm", "verify"), ("minilm", "allclose")
    of_compare = ("minilm", "mistakes"), ("resnet", "mistakes"), ("minilm", "advice")
    for option, part in (*needs, ("resnet", "allclose"), ("sample", "models"), *of_compare):
        if getattr(args, option) is None and part in parts and part in (args.only or parts):
            print(f"Without --{option}, the part {part} is left out.", file=sys.stderr)
            del parts[part]
    for package, part in ("torch", "kernels"), ("onnxruntime", "advice"), ("onnxscript", "export"):
        if part in parts and part in (args.only or parts) and not importlib.util.find_spec(package):
            print(f"Without {package}, the part {part} is left out.", file=sys.stderr)
            del parts[part]
    print(f"{this_machine()}, {usable_cores()} cores; {this_machine().system}\n")
    print("| Figure | Measured |\n|---|---|", flush=True)
    for name, figures in parts.items():
        if name in (args.only or parts):
            with tempfile.TemporaryDirectory() as scratch:
                for row in figures(Path(scratch)):
                    print(f"| {' | '.join(row)} |", flush=True)


main()
