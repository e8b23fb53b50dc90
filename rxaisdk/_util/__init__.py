"""Small tools that know nothing of chats."""
