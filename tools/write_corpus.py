"""Derive the built-in cases: `write_corpus.py DOCUMENTS [FOLDER]`, by default into ops/corpus."""

import sys
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.ops.casefile import CORPUS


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
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
