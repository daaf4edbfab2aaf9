"""What the stored episodes say about why an agent fails."""
