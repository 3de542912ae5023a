"""Tags words, and joins them into entities."""
