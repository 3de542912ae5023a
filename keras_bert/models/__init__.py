"""The encoder, its configuration, its families, and conversion to and from checkpoints."""
