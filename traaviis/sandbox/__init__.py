"""The only code that launches agents and tests."""
