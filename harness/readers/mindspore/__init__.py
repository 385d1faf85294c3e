"""MindSpore's IR dumps, and snippets of MindSpore code."""

from opparity.harness.basics.modules import import_members
from opparity.harness.readers.document import Format, marked_by
from opparity.harness.readers.mindspore import dump, snippets, syntax

import_members(__name__)

FORMATS = [
    Format("a MindSpore IR dump", marked_by(syntax.MARK), dump.read, 10, "mindspore"),
    Format("MindSpore source code", snippets.recognises, snippets.read, 40, "mindspore"),
]
