"""Finding a net's fields in a file, past whatever text surrounds them."""

import re

from opparity.harness.formats.prototxt.syntax import GAP, STRING, Malformed, Message, Parser

BLOCK = rf"(?:layers?|input_shape|state){GAP}:?{GAP}[{{<\[]"
VALUE = rf"(?:name|input)[ \t]*+:[ \t]*+\[?[ \t]*+(?:{STRING})|input_dim[ \t]*+:"
NET_FIELD = re.compile(rf"{BLOCK}|{VALUE}")
LAYER_FIELD = re.compile(r"(?:bottom|top)[ \t]*+:[ \t]*+[\"']|\w+_param[ \t]*+:?[ \t]*+\{")
CUT_SHORT = re.compile(r"(?:l|la|lay|laye|layers?|input(?:_\w*)?)\s*+(?::\s*+(?:\"[^\"\n]*+)?)?\Z")
BLANKS = re.compile(GAP)

MARK = re.compile(
    rf"^[ \t]*+(?:(?:name|input)[ \t]*+:[ \t]*+(?:{STRING})[ \t]*+)*+"
    rf"(?:layers?{GAP}:?{GAP}[{{<]{GAP}(?:\w+{GAP}[:{{]|\w*+\Z)|input_dim *:|input_shape *:? *\{{)",
    re.MULTILINE,
)

LEGACY_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}


def upgraded_type(legacy: str) -> str:
    """The name that an old `layers` block's type has today: INNER_PRODUCT is InnerProduct."""
    return LEGACY_TYPES.get(legacy) or (
        legacy.title().replace("_", "") if legacy.isupper() else legacy
    )


def scan(text: str, nesting: int) -> Message:
    """The net's fields. Other lines between them are passed over, as a web page's would be."""
    parser, net = Parser(text, nesting), Message()
    while True:
        blanks = BLANKS.match(text, parser.position)
        assert blanks
        parser.position = start = blanks.end()
        if start == len(text):
            return net
        if NET_FIELD.match(text, start):
            net.fields += parser.field()
        elif net.fields and LAYER_FIELD.match(text, start):
            raise Malformed(parser.line, "this field is outside any layer; check the braces")
        elif CUT_SHORT.match(text, start):
            raise Malformed(parser.line, "the file ends inside a field; is it truncated?")
        else:
            parser.position = text.find("\n", start) % (len(text) + 1)
