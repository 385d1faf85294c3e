"""The built-in back ends, a folder each: its record, known divergences and allowances."""
