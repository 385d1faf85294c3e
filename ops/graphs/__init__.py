"""Cases of several steps: how they are written down, and the walk that gives their values."""
