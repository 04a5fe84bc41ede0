"""Evaluations and batches: planning, running, keeping and auditing them, and served episodes."""
