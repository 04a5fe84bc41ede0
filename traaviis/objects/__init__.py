"""Canonical JSON, ids, typed documents, the object database, refs and pack files."""
