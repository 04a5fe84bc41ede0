"""The repository substrate: an agent changes a frozen tree, and tests judge the change."""
