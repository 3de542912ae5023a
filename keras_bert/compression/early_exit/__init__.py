"""Fits and calibrates the exit heads that `tasks.classification.early_exit` runs."""
