"""Worlds on a map, which an agent steps one action at a time: what their profiles share."""
