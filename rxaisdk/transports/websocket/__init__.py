"""Many chats on one WebSocket."""
