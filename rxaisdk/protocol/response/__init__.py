"""The one reader of responses."""
