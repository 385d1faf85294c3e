"""The readable remains of PyTorch's compiled table of torch.nn.functional tests.

Only names survive, and they run together: "tanhshrinksoftsignsoftplus". So they are found by a
vocabulary, longest first. A variant belongs to the function named last before it.
"""

import re
from collections.abc import Iterator

from opparity.harness.readers.document import Document, Format, Skip, SourceNode
from opparity.harness.readers.torch_names.examples import EXAMPLES, UNCOVERED

MARK = "jit_metaprogramming_utils"
FIRST_NAME = "conv1d"
AFTER_TABLE = "def the_method"
ASSUMED = "the list gives only a name; the shapes and attributes are opparity's"

NAMES = [name.partition(" ") for name in (*EXAMPLES, *UNCOVERED)]
FUNCTIONS = {function for function, _, _ in NAMES}
VARIANTS = {variant for _, _, variant in NAMES if variant}
GRAPH_NODES = (
    "_batch_norm_impl_index add addcmul contiguous div linear max_pool2d_with_indices "
    "native_dropout neg softmax"
)
ARGUMENTS = {"nearest", "bicubic", "trilinear", *(f"aten::{node}" for node in GRAPH_NODES.split())}
"""Strings that the tests pass or expect, which name no test."""

KNOWN_WORD = re.compile(
    "({})".format("|".join(sorted(FUNCTIONS | VARIANTS | ARGUMENTS, key=len, reverse=True)))
)
OTHER_WORD = re.compile(r"[a-z][a-z_]{5}[a-z\d_]*")
"""What is left of the byte code has no such run of small letters."""


def table_lines(document: Document) -> Iterator[tuple[int, str]]:
    text = document.text
    start = text.find(FIRST_NAME, text.index(MARK))
    end = text.find(AFTER_TABLE, start) if start >= 0 else -1
    if end < 0:
        last = text.rstrip().count("\n") + 1
        raise document.error(last, "the file ends before its table of tests does")
    return enumerate(text[start:end].split("\n"), text.count("\n", 0, start) + 1)


def nodes(document: Document) -> Iterator[SourceNode]:
    function = FIRST_NAME
    for line, text in table_lines(document):
        for piece in KNOWN_WORD.split(text):
            if piece in FUNCTIONS:
                function = piece
                yield SourceNode(line, function, function)
            elif piece in VARIANTS:
                yield SourceNode(line, function, f"{function} {piece}")
            elif piece not in ARGUMENTS:
                yield from (SourceNode(line, word, word) for word in OTHER_WORD.findall(piece))


def read(document: Document) -> None:
    for node in nodes(document):
        with document.reading(node):
            if node.name not in EXAMPLES:
                raise Skip(UNCOVERED.get(node.name, "not a name that opparity knows"))
            document.add(node, *EXAMPLES[node.name], assumed=[ASSUMED])


FORMATS = [Format("PyTorch test names", lambda document: MARK in document.text, read, 40, "torch")]
