"""What the notebook and the terminal have in common."""
