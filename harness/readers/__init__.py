"""One module or package for each document format: a file in, cases out."""
