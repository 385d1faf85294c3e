"""One module or package for each model language: a case in, a program out."""
