"""Everything between a document and a report; `opparity.ops` says what operators mean."""
