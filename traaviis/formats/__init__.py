"""The files that people write and exchange: env.toml, env.lock, packages and exports."""
