"""The Python functions that the commands call."""
