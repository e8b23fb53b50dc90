"""One turn of a chat, as something to await and to watch."""
