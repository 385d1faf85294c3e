"""What a reader and a dialect both know of a format, so that neither imports the other."""
