"""Implementations of graphs, each with one of an optimiser's rewrites."""
