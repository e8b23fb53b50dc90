"""The IO that a chat's state asks for: requests, client tools and saves."""
