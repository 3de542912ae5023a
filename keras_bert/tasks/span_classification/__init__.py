"""Classifies two marked spans."""
