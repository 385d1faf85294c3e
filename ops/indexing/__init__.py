"""Operators that read, write or give indices."""
