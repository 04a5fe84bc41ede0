"""The options, progress and printing that commands share."""
