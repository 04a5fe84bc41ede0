"""Other protocols, translated to ours. An adapter holds no rules of its own."""
