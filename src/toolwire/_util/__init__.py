"""Helpers that know nothing about models or tools."""
