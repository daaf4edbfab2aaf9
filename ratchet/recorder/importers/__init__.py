"""Other tools' traces, as episodes."""
