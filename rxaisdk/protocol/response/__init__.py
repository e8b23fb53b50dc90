"""The one fold that reads a response."""
