"""What transports over the network and in process share. It does without aiohttp."""
