"""The built-in back ends: `NAME.py` holds the record, and `NAME.toml` the known divergences."""
