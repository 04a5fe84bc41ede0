"""Modules that run inside the test process, on the subject's own Python (3.7 or later)."""
