"""Sessions, scoring and the verifier registry. The kernel knows no substrate."""
