"""What can be evaluated: admitting a subject, running it, verifying it."""
