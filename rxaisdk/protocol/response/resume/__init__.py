"""Fitting a resumed stream onto the reply that is shown."""
