"""A runtime's process and its build cache."""
