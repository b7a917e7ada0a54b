"""The server side that all dialects share."""
