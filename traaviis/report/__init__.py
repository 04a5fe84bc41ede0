"""Statistics and reports. They present what was kept, and judge nothing."""
