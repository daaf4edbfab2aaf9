"""Cases, scorers and the runner."""
