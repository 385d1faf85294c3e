"""The built-in cases: case files, the corpus, and the graphs that runtimes rewrite."""
