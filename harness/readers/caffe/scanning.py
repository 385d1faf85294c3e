"""Finding a net's fields in a file, past whatever text surrounds them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opparity.harness.formats.prototxt.syntax import GAP, STRING, Field, Malformed, Message, Parser

BLOCK = rf"(?:layers?|input_shape|state){GAP}:?{GAP}[{{<\[]"
VALUE = rf"(?:name|input)[ \t]*+:[ \t]*+\[?[ \t]*+(?:{STRING})|input_dim[ \t]*+:"
FLAG = r"(?:force_backward|debug_info)[ \t]*+:[ \t]*+\w++"
NET_FIELD = re.compile(rf"{BLOCK}|{VALUE}|{FLAG}")
NET_FIELDS = ("name", "input", "input_shape", "input_dim", "state", "force_backward", "debug_info")
LAYERS = ("layer", "layers")
LAYER_BODY = rf"{GAP}:?{GAP}[{{<]{GAP}(?:name|type|bottom|top){GAP}:"
MISSPELT_LAYER = re.compile(rf"[A-Za-z_]\w*+{LAYER_BODY}")
LATER_LAYER = re.compile(rf"[^\n#]*?\b(?=layers?{LAYER_BODY})")
STRAY_FIELD = re.compile(r"([A-Za-z_]\w*+)[ \t]*+[:{]")
LAYER_FIELD = re.compile(r"(?:bottom|top)[ \t]*+:[ \t]*+[\"']|\w+_param[ \t]*+:?[ \t]*+\{")
CUT_SHORT = re.compile(r"(?:l|la|lay|laye|layers?|input(?:_\w*)?)\s*+(?::\s*+(?:\"[^\"\n]*+)?)?\Z")
BLANKS = re.compile(GAP)

MARK = re.compile(
    rf"^[ \t]*+(?:(?:(?:name|input)[ \t]*+:[ \t]*+(?:{STRING})|{FLAG})[ \t,;]*+)*+"
    rf"(?:layers?{GAP}:?{GAP}[{{<]{GAP}(?:\w+{GAP}[:{{]|\w*+\Z)|input_dim *:|input_shape *:? *\{{)",
    re.MULTILINE,
)

IRREGULAR = ("AbsVal", "ArgMax", "BNLL", "Im2col", "LRN", "MVN", "ReLU", "TanH")
LEGACY_TYPES = {
    **{name.upper(): name for name in IRREGULAR},
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
}


def upgraded_type(legacy: str) -> str:
    """The name that an old `layers` block's type has today: INNER_PRODUCT is InnerProduct."""
    return LEGACY_TYPES.get(legacy) or (
        legacy.title().replace("_", "") if legacy.isupper() else legacy
    )


@dataclass
class ScannedNet(Message):
    text_of_fields: str = ""
    """The file without what stands above and below the net. Each line keeps its number."""


def scan(text: str, nesting: int) -> ScannedNet:
    """The net's fields. Other lines between them are passed over, as a web page's would be."""
    parser, net = Parser(text, nesting), ScannedNet()
    strays: list[Field] = []
    first = end = 0
    while True:
        blanks = BLANKS.match(text, parser.position)
        assert blanks
        parser.position = start = blanks.end()
        if start == len(text):
            net.text_of_fields = "\n" * text.count("\n", 0, first) + text[first:end]
            return net
        if NET_FIELD.match(text, start) or (net.fields and MISSPELT_LAYER.match(text, start)):
            # What looks like a field is one only if the net goes on after it.
            first = first if net.fields else start
            net.fields += strays + parser.field()
            strays, end = [], parser.position
        elif net.fields and LAYER_FIELD.match(text, start):
            raise Malformed(parser.line, "this field is outside any layer; check the braces")
        elif CUT_SHORT.match(text, start):
            raise Malformed(parser.line, "the file ends inside a field; is it truncated?")
        else:
            if net.fields and (stray := STRAY_FIELD.match(text, start)):
                strays.append(Field(stray[1], "", parser.line))
            later = LATER_LAYER.match(text, start + 1) if net.fields else None
            parser.position = later.end() if later else text.find("\n", start) % (len(text) + 1)


def is_layer(item: Field) -> bool:
    """A block of another name is one too, misspelt."""
    return item.name in LAYERS or (item.name not in NET_FIELDS and isinstance(item.value, Message))


def flaws(net: Message) -> Iterator[tuple[int, str]]:
    """What makes Caffe refuse the file, and is no layer's fault."""
    for item in net.fields:
        if item.name not in NET_FIELDS and not is_layer(item):
            yield item.line, f"a net of Caffe 1.0 has no field {item.name[:40]}; it is left out"
    if net.all("layer") and (old := net.all("layers")):
        yield old[0].line, "Caffe refuses a file with both `layer` and `layers` blocks"
