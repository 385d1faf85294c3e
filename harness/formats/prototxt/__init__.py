"""Caffe's model language: its syntax, its schema, and what its layers mean."""
