"""From strings to records: a task's graph, its metadata, and what is computed from records."""
