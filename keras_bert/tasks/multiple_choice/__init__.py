"""Selects one of several choices."""
