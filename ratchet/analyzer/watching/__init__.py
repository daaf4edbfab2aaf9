"""What `ratchet watch` compares, and when it raises an alert."""
