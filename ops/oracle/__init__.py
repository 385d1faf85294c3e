"""A case's data, its right outputs and gradients, their bounds, and what they cost."""
