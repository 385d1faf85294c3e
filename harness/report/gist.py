"""A library's error message without its stack, its source's paths and its status codes."""

import re

from opparity.harness.report.wording import one_line

SOURCE = r"""[^\s'"(]+\.(?:cc|cpp|cxx|cu|c|h|hpp|py|pyx)\b"""
NOISE = re.compile(
    "|".join(
        [
            r"^[ \t]+.*$",  # a stack's frames, and listings
            r"Traceback \(most recent call last\):|Stack trace:|\*{3}.*?\*{3}",
            r"(?:\w+: )?\[ONNXRuntimeError\] : \d+ : \w+ :|Status Message:",
            # OpenVINO names the pass and each node, with all its operands, before the reason.
            r"FrontEnd API failed with \w+:|\w+ operations detailed log:|\bSummary:",
            r"(?<!\S)-- (?:\S+ with a message:|Conversion is failed for: .*)?|\[ ?[A-Z_]{3,} ?\] ",
            r"\[\w+\] END: node: .*? (?:CALLBACK HAS THROWN:|$)",
            r"While validating (?:ONNX )?node '.*?(?:':|$)|\b\w+ node with name '.*?'",
            r"(?:\bin [\w.]+: )?\b(?:[\w.]*(?:Error|Exception)|Op[A-Z]\w+):",
            rf"(?:Exception from|Check '.*?' failed at) {SOURCE}:\d+:?",
            # The place, then the C++ function there, then the condition that it asserted.
            rf"(?:^[FEW]\d{{4}} [\d:. ]+)?{SOURCE}:\d+[:\]]?"
            r"(?:[^().\n]*::[^().\n]*\((?:[^()\n]|\(.*?\))*\)(?: const)?(?: \[with .*?\])?)?"
            r"(?:.*? was false\.)?",
            r"Check failed: .*? vs\. .*?\)(?= +:? *\w)(?: :)?",
        ]
    ),
    re.MULTILINE,
)
CODE = re.compile(rf"{SOURCE}|::\w+[<(]|std::|0x[0-9a-f]{{6}}|%\w|/\*|^- |^-{{3}}|opset\d+::")


def gist(text: str, limit: int = 160) -> str:
    """The first two sentences that are meant for a person."""
    # The patterns backtrack, and a runtime may quote a whole model.
    lines = (line[:1500] for line in text.strip().splitlines()[:200])
    parts = re.split(
        r"(?<=[a-z')]\.) +(?=[A-Z])|(?<=[a-z]{3}\.)(?=This )|\n", NOISE.sub("", "\n".join(lines))
    )
    plain = [part for part in parts if re.search(r"\w", part) and not CODE.search(part)]
    # What only introduces the reason, as "cannot load the file:" does, is no sentence.
    most = 2 + any(part.rstrip().endswith(":") for part in plain[:1])
    return one_line(" ".join(plain[:most]), limit).strip(" :.") or "see --verbose"
