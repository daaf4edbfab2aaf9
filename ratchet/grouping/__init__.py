"""The one way to group texts: requests into topics, and reasons for failure into patterns."""
