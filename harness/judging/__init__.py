"""One case's trials, their verdicts, and the known causes of those."""
