"""The parts of `tools/nightly.py`."""
