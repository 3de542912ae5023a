"""Computes a vector for each text."""
