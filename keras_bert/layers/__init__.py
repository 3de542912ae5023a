"""The Keras layers that every model family is built from, and sequence packing."""
