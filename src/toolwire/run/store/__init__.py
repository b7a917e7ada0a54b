"""Runs, sessions and claims in SQLite or PostgreSQL."""
