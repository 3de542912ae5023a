"""Tokenizers that run in the TensorFlow graph, and WordPiece vocabulary learning."""
