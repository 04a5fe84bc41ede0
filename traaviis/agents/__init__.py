"""Agents: their commands, presets, secrets, transcripts and cost."""
