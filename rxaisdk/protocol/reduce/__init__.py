"""What each event does to a snapshot."""
