"""Operators on an image's spatial axes: pooling, resizing, sampling and boxes."""
