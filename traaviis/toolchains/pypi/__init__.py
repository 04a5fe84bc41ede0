"""Python packages, from PyPI or a private index."""
