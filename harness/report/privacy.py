"""Takes a model's weights, inputs and activations out of whatever is stored or printed.

Structure stays: shapes, axes, a node's own attributes, and round numbers such as an epsilon.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opparity.harness.dialects.trial import Spelling
from opparity.harness.judging.results import Element, Finding, OutputRow, Report, Result, Run
from opparity.harness.judging.trials import is_bare
from opparity.harness.report.store import assemble
from opparity.ops.case import Origin
from opparity.ops.suite.casefile import WITHHELD, CaseRecord, Skipped

SHAPING = re.compile(
    "Reshape|Expand|Tile|Squeeze|Unsqueeze|Slice|Split|Gather|Pad|Range|Resize|Upsample|TopK|OneHot"
    r"|Trilu|Col2Im|CenterCropPad|MaxUnpool|AffineGrid|ConstantOfShape|DFT|STFT|Reduce\w+"
)
"""The ONNX nodes whose int64 literals are extents, axes and places."""

COMPARISON = re.compile(r" expected \S+, got [^\s,;]+(, bound [^\s,;]+)?")
DECIMAL = re.compile(r"(?<![\w.])-?(\d+\.\d+(e[-+]?\d+)?|\d+e[-+]?\d+)(?!\.\d)")
QUOTED = re.compile(r"(?i)\b((?:idx|index|indice|value|label)\W{1,3})-?\d+\b(?!\.\d)")
WHOLE = re.compile(r"(?<![\w.:/#])(?<!line )(?<!\d,)\d{3,}(?!\w|[.,]\d)")
BYTES = re.compile(r"(\\(x[0-9a-f]{2}|[0-7]{3})[^\\\n]{0,3}){3,}")


def is_private(run: Run) -> bool:
    return run.command != "run" and not run.options.keep_values


def without_values(report: Report) -> Report:
    """The whole report, less the model's values. A growing one uses `Redaction` itself."""
    if not is_private(report.run):
        return report
    redactions = {case.id: Redaction(case) for case in report.cases}
    extents = {number for each in redactions.values() for number in each.extents}
    cases = (each.case for each in redactions.values())
    results = (redactions[r.case].result(r, report.run) for r in report.results)
    return replace(
        assemble(report.run, report.backends, cases, map(skipped, report.skipped), results),
        outputs=tuple(map(_output, report.outputs)),
        notes=tuple(_note(note, extents) for note in report.notes),
    )


def described(run: Run) -> Run:
    """The run with its refusals redacted: a runtime that cannot load a file may quote it."""
    said = {b: {d: _foreign(x, ()) for d, x in own.items()} for b, own in run.unloaded.items()}
    return replace(run, unloaded=said)


def skipped(node: Skipped) -> Skipped:
    return replace(node, reason=_sentence(QUOTED.sub(rf"\1({WITHHELD})", node.reason)))


class Redaction:
    """One case without its stored values, and what that makes of its results."""

    def __init__(self, original: CaseRecord) -> None:
        self._literals: dict[str, int] = {}
        """Numbered, so that two spellings which differ only in a literal stay two."""
        self.case = self._case(original)
        self._has_withheld = self.case is not original
        self.extents = {str(n) for t in (*original.inputs, *original.outputs) for n in t.shape}

    def result(self, result: Result, run: Run) -> Result:
        """The result without values, on generated data too: zero plus a bias is the bias."""
        if run.command == "check" and not self._has_withheld:
            return result
        findings = tuple(map(self._finding, result.findings))
        return replace(
            result, detail=self._detail(result), share=_share(result.share), findings=findings
        )

    def spelling(self, text: str) -> str:
        spelling = Spelling.of(text)
        steps = tuple(map(self._written, spelling.steps))
        return str(replace(spelling, written=self._written(spelling.written), steps=steps))

    def touches(self, part: CaseRecord, spelling: str) -> bool:
        """Whether a program of some of the case's steps, in this spelling, has stored values."""
        stated = replace(part, attrs=_attributes(part.attrs, from_tensors=True))
        return self._has_withheld and (stated.has_withheld or self.spelling(spelling) != spelling)

    def _finding(self, finding: Finding) -> Finding:
        seen = finding.evidence
        return replace(
            finding,
            detail=self._detail(finding),
            share=_share(finding.share),
            spelling=self.spelling(finding.spelling),
            evidence=seen and replace(seen, elements=tuple(map(_element, seen.elements))),
        )

    def _detail(self, of: Result | Finding) -> str:
        is_ours = of.verdict in ("mismatch", "pass")
        return _sentence(of.detail) if is_ours else _foreign(of.detail, self.extents)

    def _case(self, case: CaseRecord) -> CaseRecord:
        layers = [*case.origins, *filter(None, (o for chain in case.chains for o in chain))]
        if all(map(is_bare, layers)):
            return case  # someone wrote or drew it, and it is no model's
        origins = tuple(map(self._origin, case.origins))
        chains = tuple(tuple(o and self._origin(o) for o in chain) for chain in case.chains)
        attrs = _attributes(case.attrs, self._reads_tensors(case.origins))
        if chains:
            places = zip(attrs["steps"], zip(*case.chains, strict=True), strict=True)
            attrs["steps"] = [_step(step, self._reads_tensors(at)) for step, at in places]
        redacted = replace(case, attrs=attrs, origins=origins, chains=chains)
        return redacted if redacted.has_withheld else case

    def _reads_tensors(self, origins: Iterable[Origin | None]) -> bool:
        """Whether a reader may have made an attribute of a stored number, as of a lone bias."""
        return any(o.dialect == "mindspore" or self._origin(o) != o for o in origins if o)

    def _origin(self, origin: Origin) -> Origin:
        spelling = origin.spelling and self.spelling(origin.spelling)
        return replace(origin, written=self._written(origin.written), spelling=spelling)

    def _written(self, text: str | None) -> str | None:
        """A node's text without its tensors. Only ONNX nodes have any."""
        if not text or not text.startswith("{") or '"literal"' not in text:
            return text
        node = json.loads(text)
        literals = (each for each in node["operands"] if each and each["type"] == "literal")
        secrets = [each for each in literals if not _is_structure(node["type"], each)]
        for literal in secrets:
            number = self._literals.setdefault(str(literal["values"]), len(self._literals) + 1)
            literal["values"] = [f"{WITHHELD} {number}"]
        return json.dumps(node, separators=(",", ":")) if secrets else text


def _is_structure(node: str, literal: dict[str, Any]) -> bool:
    is_extent = literal["dtype"] in ("int64", "int32") or node in ("Resize", "Upsample")
    return bool(is_extent and SHAPING.fullmatch(node)) or _are_settings(literal["values"])


def _are_settings(values: Sequence[Any]) -> bool:
    return len(values) <= 2 and all(map(_is_round, values))


def _is_round(value: Any) -> bool:
    """What people choose and training does not reach: two digits, a power of two, or no limit."""
    if not isinstance(value, int | float) or not abs(value) < 3e38:
        return True
    is_short = np.float32(f"{value:.2g}") == np.float32(value)
    return bool(is_short) or abs(math.frexp(value)[0]) == 0.5


def _attributes(attrs: dict[str, Any], from_tensors: bool) -> dict[str, Any]:
    found = dict(attrs)
    for key, value in attrs.items():
        if key == "steps" and "outputs" in attrs:  # a graph's, and not a slice's
            found[key] = [_step(step, from_tensors) for step in value]
        elif key == "constants":
            found[key] = {x: v if _are_settings(v) else WITHHELD for x, v in value.items()}
        elif from_tensors and isinstance(value, float) and key != "epsilon":
            found[key] = value if _is_round(value) else WITHHELD
    return found


def _step(step: dict[str, Any], from_tensors: bool) -> dict[str, Any]:
    return {**step, "attrs": _attributes(step.get("attrs", {}), from_tensors)}


def _element(element: Element) -> Element:
    """A wrong element without its values, or its bound, which is a multiple of the value."""
    return Element(element.index, _number(element.expected), _number(element.actual), WITHHELD)


def _number(text: str) -> str:
    return text if text.lstrip("-") in ("nan", "inf") else WITHHELD


def _share(share: float | None) -> float | None:
    """The share, unless the bound is so near zero that it gives the error itself away."""
    return float(f"{share:.1g}") if share and share > 1e20 else share


def _output(row: OutputRow) -> OutputRow:
    """An output's row to two digits: its largest magnitude is an activation."""
    size, error = (x and float(f"{x:.2g}") for x in (row.size, row.error))
    return replace(row, size=size, error=error)


def _sentence(text: str) -> str:
    """Our own text without values, which have more than a ratio's three digits."""

    def compared(match: re.Match[str]) -> str:
        right, got = map(_number, re.findall(r"(?:expected|got) ([^\s,]+)", match[0]))
        return f" (values {WITHHELD})" if right == got else f" expected {right}, got {got}"

    return _decimals(COMPARISON.sub(compared, text), 3)


def _foreign(text: str, extents: Collection[str]) -> str:
    """A runtime's words, in which any number may be an element."""
    text = QUOTED.sub(rf"\1({WITHHELD})", BYTES.sub(f"({WITHHELD})", _decimals(text, 2)))
    return WHOLE.sub(lambda match: match[0] if match[0] in extents else f"({WITHHELD})", text)


def _note(text: str, extents: Collection[str]) -> str:
    """A note that quotes a runtime reads "back end: what happened: its words"."""
    parts = text.split(": ", 2)
    return ": ".join([*map(_sentence, parts[:2]), *(_foreign(part, extents) for part in parts[2:])])


def _decimals(text: str, digits: int) -> str:
    def shown(match: re.Match[str]) -> str:
        is_short = float(f"{float(match[0]):.{digits}g}") == float(match[0])
        return match[0] if is_short else f"({WITHHELD})"

    return DECIMAL.sub(shown, text)
