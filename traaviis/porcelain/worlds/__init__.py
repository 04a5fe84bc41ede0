"""A file for each command on WRL worlds. None needs a store or a sandbox."""
