"""HTTP/1.1 on asyncio and llhttp's parser. aiohttp would take a sixth of the agent's memory."""
