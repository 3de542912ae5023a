"""Pretraining data: tokenizing a corpus, and building packed, masked rows from it."""
