"""Cases of several steps: how they are written, their oracle and bound, and the patterns."""
