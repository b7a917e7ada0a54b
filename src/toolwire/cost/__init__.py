"""Prices, cost estimates and budgets."""
