"""The daily commands, each a composition of plumbing verbs."""
