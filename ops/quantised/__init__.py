"""Operators on a grid of integers that stand for real numbers."""
