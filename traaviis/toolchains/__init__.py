"""What a task runs on."""
