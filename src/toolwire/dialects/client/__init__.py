"""The client side that all dialects share."""
