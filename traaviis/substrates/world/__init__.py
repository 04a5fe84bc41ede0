"""The world substrate: an agent steps a deterministic world, and its film replays exactly."""
