"""One parser for each file format. The `readers` package builds examples from their rows."""
