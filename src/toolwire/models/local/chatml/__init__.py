"""Tool calling for ChatML models that have no tool template."""
