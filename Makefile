PYTHON ?= python3
BIN := .venv/bin

.PHONY: parity test nightly benchmark generated

# Options go in ARGS, as in: make parity ARGS="--op conv --backend all"
parity: .venv/installed
	$(BIN)/opparity run --report report $(ARGS)

# setuptools would put files that have since been deleted from build/ into the wheel.
test: .venv/installed
	rm -rf build
	$(BIN)/tox run $(ARGS)

nightly: .venv/installed
	rm -rf build
	$(BIN)/tox run -e nightly -- $(ARGS)

benchmark: .venv/installed
	$(BIN)/python tools/benchmark $(ARGS)

# The pages and the schema that follow from the code. Tests fail while one is out of date.
generated: .venv/installed
	for tool in tools/write_*_docs.py tools/write_schema.py; do $(BIN)/python $$tool || exit; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
