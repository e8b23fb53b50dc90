"""What transports over the network and in process share. It does not import aiohttp."""
