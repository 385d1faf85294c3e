"""`index.html`: the tables are drawn here, the list of results and each case by its script."""

import base64
import dataclasses
import hashlib
import shlex
from collections import Counter
from pathlib import Path
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup

from opparity.harness.judging.results import Finding, Report, Result
from opparity.harness.report import layers, outcomes, repeat, store, tables, wording
from opparity.harness.report.answer import MEANINGS
from opparity.harness.report.blame import LayerId
from opparity.harness.report.facets import facets
from opparity.harness.report.gist import gist
from opparity.harness.report.history import Trend
from opparity.harness.report.machines import Machines
from opparity.harness.report.marks import Marks
from opparity.harness.report.precisions import Precisions
from opparity.harness.report.rendering import TEMPLATES, render
from opparity.ops.case import Origin
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import WITHHELD, CaseRecord

STYLES = ("theme.css", "views.css", "case.css", "layers.css", "narrow.css")
SCRIPTS = ("data.js", "results.js", "case.js", "navigation.js")
TONES = {"right": "pass", "wrong": "bad", "fails": "bad", "lossy": "composed"}
TONES |= {"fragile": "warn", "untested": "warn"}


def page(report: Report, folder: Path, trend: Trend | None) -> str:
    script, precisions, marks = _joined(SCRIPTS), Precisions(report), Marks(report)
    machines = Machines(report)
    modes = facets(report, precisions, machines)
    return render(
        "page.html",
        report=report,
        run=report.run,
        answer=marks.answer,
        meanings=MEANINGS,
        tones=TONES,
        counts=marks.tally(report.results),
        marks=marks,
        title=layers.title,
        gist=gist,
        exceptions=Counter(m for some in modes for m in some if m.startswith("fails only")),
        tables=tables,
        precisions=precisions,
        machines=machines,
        trend=trend,
        modes=sorted({mode for some in modes for mode in some}),
        link=_link,
        style=_joined(STYLES),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_data(report, folder, modes, precisions, marks),
    )


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names))


def _link(view: str = "results", **filters: str) -> str:
    return "#" + urlencode({"view": view, **filters}, errors="replace")


def _data(
    report: Report, folder: Path, modes: list[list[str]], precisions: Precisions, marks: Marks
) -> Markup:
    standings = marks.answer.standings if marks.answer else ()
    # Most results differ only in their case and two numbers. A night's page opens faster for it.
    kinds: dict[bytes, int] = {}
    rows = []
    for result, own in zip(report.results, modes, strict=True):
        kind = store.encode(_result(report, result, precisions, marks) | {"modes": own})
        rows.append((result.case, result.share, result.seconds, kinds.setdefault(kind, len(kinds))))
    data = {
        "outcomes": {name: {**vars(o), "tone": o.tone} for name, o in outcomes.OUTCOMES.items()},
        "standings": [(x.layer.title, x.backend, x.status, x.case) for x in standings],
        "caseless": {x.layer.title: (x.layer.type, x.reason) for x in standings if not x.case},
        "withheld": WITHHELD,
        "muchUnjudged": outcomes.MUCH_UNJUDGED,
        "backends": report.backends,
        "commands": {
            mode: {name: repeat.commands(report, folder, name, mode) for name in report.backends}
            for mode in report.modes
        },
        "cases": [_case(case, bool(standings)) for case in report.cases],
        "kinds": list(map(msgspec.json.decode, kinds)),
        "results": rows,
    }
    # Without "<" no text can close the script element; Jinja's `tojson` is much slower.
    return Markup(store.encode(data).decode().replace("<", "\\u003c"))


def _fields(record: Result | Finding) -> dict[str, object]:
    """`vars` and the encoder both omit the fields that an earlier release did not store."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _case(case: CaseRecord, is_of_model: bool) -> dict[str, object]:
    """Attributes go as text: JavaScript would round a 64-bit integer."""

    def layer(origin: Origin | None) -> object:
        return origin and {**vars(one := LayerId.of(origin, case.op)), "name": one.title}

    fields = {
        "id": case.id,
        "op": case.op,
        "title": layers.title(case) if is_of_model else case.id,
        "quoted": shlex.quote(case.id),
        "signature": wording.signature(case),
        "invalid": case.invalid,
        "assumed": case.assumed,
        "origins": list(map(layer, case.origins)),
        "chains": [list(map(layer, chain)) for chain in case.chains],
        "outputs": ", ".join(map(str, case.outputs)),
    }
    if case.op != GRAPH:
        attrs = {key: wording.attribute(value) for key, value in case.attrs.items()}
        return {**fields, "attrs": attrs, "inputs": ", ".join(map(str, case.inputs))}
    steps = list(map(wording.step_text, case.attrs["steps"]))
    attrs = {"Returns": ", ".join(case.attrs["outputs"])}
    return {**fields, "attrs": attrs, "inputs": wording.operands(case), "steps": steps}


def _result(
    report: Report, result: Result, precisions: Precisions, marks: Marks
) -> dict[str, object]:
    fields = _fields(result) | {
        "findings": list(map(_fields, result.findings)),
        "outcome": marks.of(result).name,
        "fails": outcomes.fails(report, result),
        "rightIn": precisions.right_in(result),
        "onlyGradient": outcomes.gradient_note(result),
        "yardstick": result.yardstick == "typical" and "typical",
    }
    if standing := marks.overruling(result):
        fields["layer"] = f"The layer {standing.layer.title} is not right: {standing.reason}"
        fields["fails"] = standing.status != "untested"
    return {key: x for key, x in fields.items() if x and key not in ("case", "share", "seconds")}
