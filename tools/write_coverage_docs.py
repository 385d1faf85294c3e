"""Write the page on PyTorch's test list from the corpus: `write_coverage_docs.py [PAGE]`."""

import sys
from pathlib import Path

import msgspec

from opparity.ops.suite.casefile import CORPUS, CaseFile

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
SOURCE = CORPUS / "torch-functional-tests.json"
HEAD = """\
# Coverage of PyTorch's test list

Generated from `ops/corpus/{source}` by `python tools/write_coverage_docs.py`.

The list is what can be read of PyTorch's compiled table of `torch.nn.functional` tests: the names
of functions and of their variants. The shapes and attributes are opparity's. The compiled table
stores a variant's name once, so it appears here under one function only. On `torch`, every
activation that can run in place is also run that way. The dropouts and `rrelu` run as at
inference, and `fractional_max_pool2d` is given its random numbers. Only forward results are judged,
so `mse_loss with_grad` is the case of `mse_loss`.

{covered} of the {names} names are covered, by {cases} distinct cases.
`opparity run --case ID` runs one.
"""


def page() -> str:
    corpus = msgspec.json.decode(SOURCE.read_bytes(), type=CaseFile)
    covered = sorted(
        f"| `{origin.name}` | `{record.op}` | `{record.id}` |"
        for record in corpus.cases
        for origin in record.origins
    )
    skipped = sorted(f"| `{node.name}` | {node.reason} |" for node in corpus.skipped)
    counts = {"covered": len(covered), "names": len(covered + skipped), "cases": len(corpus.cases)}
    lines = [HEAD.format(source=SOURCE.name, **counts)]
    lines += ["## Not covered", "", "| Name | Why |", "|---|---|", *skipped, ""]
    lines += ["## Covered", "", "| Name | Operator | Case |", "|---|---|---|", *covered, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else PAGE).write_text(page(), encoding="utf-8")
