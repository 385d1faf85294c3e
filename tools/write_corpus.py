"""Derive the built-in cases: `write_corpus.py DOCUMENTS [FOLDER]`, by default into ops/corpus."""

import sys
from dataclasses import replace
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.chains import chains
from opparity.harness.readers.derive import derive, read_document
from opparity.harness.readers.document import Document
from opparity.ops.case import merge
from opparity.ops.suite.casefile import CORPUS, FORMAT, CaseFile, CaseRecord

LONGEST = 10
"""The suite's chains are short, since each costs a build on every back end."""


def write_chains(path: Path, out: Path) -> None:
    """Each distinct chain at the quick size, with the first place in which it stands."""
    read_document(document := Document(path))
    small = merge(case.shrunk() for case in chains(document.wiring, LONGEST, join=False))
    records = tuple(CaseRecord.of(replace(case, chains=case.chains[:1])) for case in small)
    if records:
        out.parent.mkdir(exist_ok=True)
        out.write_text(CaseFile(FORMAT, records).dumps())


def main(documents: str, folder: str | Path = CORPUS) -> int:
    problems = []
    for document in sorted(Path(documents).iterdir()):
        try:
            derived = derive([document])
        except BadInput as problem:
            problems.append(str(problem))
            continue
        problems += derived.warnings
        Path(folder, f"{document.stem}.json").write_text(derived.case_file().dumps())
        write_chains(document, Path(folder, "chains", f"{document.stem}.json"))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
