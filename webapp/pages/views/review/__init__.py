"""Pages for searching, annotating and queues."""
