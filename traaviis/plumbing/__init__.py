"""A file per verb: a typed function, and a thin command that parses and prints."""
