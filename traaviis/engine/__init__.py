"""The embedded world engine: WRL source to an id, and a scenario to films."""

VERSION = "traaviis.engine.v1"
