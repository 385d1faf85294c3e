"""`index.html`: the tables are drawn here, the list of results and each case by its script."""

import base64
import dataclasses
import hashlib
import shlex
from collections import Counter
from pathlib import Path
from urllib.parse import urlencode

from markupsafe import Markup

from opparity.harness.judging.results import DIVERGENT, Finding, Report, Result
from opparity.harness.report import marks, outcomes, repeat, store, tables, wording
from opparity.harness.report.answer import MEANINGS, Answer
from opparity.harness.report.facets import facets
from opparity.harness.report.history import Trend
from opparity.harness.report.precisions import Precisions, only_in_gradient
from opparity.harness.report.rendering import TEMPLATES, render
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import WITHHELD, CaseRecord

STYLES = ("theme.css", "views.css", "case.css", "layers.css", "narrow.css")
SCRIPTS = ("data.js", "results.js", "case.js", "navigation.js")
TONES = {"right": "pass", "wrong": "bad", "fails": "bad", "fragile": "warn", "untested": "warn"}


def page(report: Report, folder: Path, trend: Trend | None) -> str:
    script, precisions = _joined(SCRIPTS), Precisions(report)
    modes, answer = facets(report, precisions), Answer(report) if report.layers else None
    marked = marks.Marks(report, answer)
    return render(
        "page.html",
        report=report,
        run=report.run,
        answer=answer,
        meanings=MEANINGS,
        tones=TONES,
        counts=marked.tally(report.results),
        marks=marks,
        marked=marked,
        exceptions=Counter(m for some in modes for m in some if m.startswith("fails only")),
        tables=tables,
        precisions=precisions,
        trend=trend,
        divergent=DIVERGENT,
        modes=sorted({mode for some in modes for mode in some}),
        link=_link,
        style=_joined(STYLES),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(report, folder, modes, precisions, marked),
    )


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names))


def _link(view: str = "results", **filters: str) -> str:
    return "#" + urlencode({"view": view, **filters}, errors="replace")


def _data(
    report: Report,
    folder: Path,
    modes: list[list[str]],
    precisions: Precisions,
    marked: marks.Marks,
) -> Markup:
    data = {
        "outcomes": {name: {**vars(o), "tone": o.tone} for name, o in marks.KINDS.items()},
        "isModel": bool(report.layers),
        "withheld": WITHHELD,
        "muchUnjudged": outcomes.MUCH_UNJUDGED,
        "backends": report.backends,
        "commands": repeat.commands(report, folder),
        "cases": [_case(case) for case in report.cases],
        "results": [
            {**_result(report, result, precisions, marked), "modes": own}
            for result, own in zip(report.results, modes, strict=True)
        ],
    }
    # Without "<" no text can close the script element; Jinja's `tojson` is much slower.
    return Markup(store.encode(data).decode().replace("<", "\\u003c"))


def _fields(record: CaseRecord | Result | Finding) -> dict[str, object]:
    """`vars` and the encoder both omit the fields that an earlier release did not store."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _case(case: CaseRecord) -> dict[str, object]:
    """Attributes go as text: JavaScript would round a 64-bit integer."""
    attrs = {key: wording.attribute(value) for key, value in case.attrs.items()}
    return {
        **_fields(case),
        "quoted": shlex.quote(case.id),
        "signature": wording.signature(case),
        "attrs": attrs,
        "inputs": [str(tensor) for tensor in case.inputs],
        "outputs": [str(tensor) for tensor in case.outputs],
        **(_graph(case) if case.op == GRAPH else {}),
    }


def _graph(case: CaseRecord) -> dict[str, object]:
    return {
        "attrs": {"Returns": ", ".join(case.attrs["outputs"])},
        "inputs": [wording.operands(case)],
        "steps": [wording.step_text(step) for step in case.attrs["steps"]],
    }


def _result(
    report: Report, result: Result, precisions: Precisions, marked: marks.Marks
) -> dict[str, object]:
    findings = list(map(_fields, result.findings))
    fields = {**_fields(result), "findings": findings, "fails": outcomes.fails(report, result)}
    fields["rightIn"], fields["onlyGradient"] = (
        precisions.right_in(result),
        only_in_gradient(result),
    )
    fields["ran"] = outcomes.ran(result)
    if standing := marked.overruling(result):
        fields["layer"] = f"The layer {standing.layer.title} is not right: {standing.reason}"
        fields["fails"] = standing.status != "untested"
    stated = {key: value for key, value in fields.items() if value}
    return {**stated, "share": result.share, "outcome": marked.of(result).name}
