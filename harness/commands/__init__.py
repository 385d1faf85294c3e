"""One module for each subcommand: a docstring, `configure(parser)` and `run(args)`."""
