"""Traversal of JSON Schemas, and their adaptation to each provider."""
