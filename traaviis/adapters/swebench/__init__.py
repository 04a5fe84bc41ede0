"""SWE-bench: its rows as tasks, and our scores as its summary."""
