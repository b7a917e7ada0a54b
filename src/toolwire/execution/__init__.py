"""Runs tools: their registry, threads, timeouts and results."""
