"""Write the JSON Schema of report.json, derived from the classes that read and write it."""

import json
from pathlib import Path

import msgspec

from opparity.harness import report
from opparity.harness.judging.results import Report
from opparity.ops.suite.casefile import FORMAT

SCHEMA = Path(report.__file__).parent / "report.schema.json"

ALWAYS_WRITTEN = {
    "Report": ("format",),
    "Result": ("known", "composed", "detail"),
    "CaseRecord": ("id", "attrs", "outputs", "origins", "assumed"),
}
"""Keys that have defaults in Python, and on which a report's readers may still rely."""


def derive_schema() -> str:
    definitions = msgspec.json.schema(Report)["$defs"]
    for name, keys in ALWAYS_WRITTEN.items():
        definitions[name]["required"] += keys
    definitions["Report"]["properties"]["format"] = {"const": FORMAT}
    for definition in definitions.values():
        # Python versions indent docstrings differently.
        if "description" in definition:
            definition["description"] = " ".join(definition["description"].split())
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Report"),
        "title": "opparity report",
        "$defs": definitions,
    }
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(derive_schema())
