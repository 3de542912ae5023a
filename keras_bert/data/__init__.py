"""Converts data files to examples and examples to training batches."""
