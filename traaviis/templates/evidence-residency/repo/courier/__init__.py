"""Webhook delivery. SPEC.md is the contract."""
