"""Operators that reduce or scan along axes, and the softmax family."""
