"""Showing a chat at the terminal."""
