"""Where episodes are kept, and the ways they get there."""
