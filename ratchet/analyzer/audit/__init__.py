"""The audit: a model reads conversations, says what went wrong in each, and files that under patterns."""
