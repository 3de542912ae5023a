"""Finds the span that answers a question."""
