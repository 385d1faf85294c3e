"""Write the JSON Schema of report.json again, after a change to the classes of a report."""

from opparity.harness.report.schema import SCHEMA, derive_schema

if __name__ == "__main__":
    SCHEMA.write_text(derive_schema())
