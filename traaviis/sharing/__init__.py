"""Archives and remotes: how evidence travels."""
