"""The search for new divergences: draw cases, group what they show, and shrink it."""
