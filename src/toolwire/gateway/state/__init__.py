"""Conversation state that the gateway stores for clients: responses and reasoning."""
