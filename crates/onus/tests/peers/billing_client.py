"""The official SDK's client, for a billing server behind the proxy: billing_client.py MODE (URL | COMMAND...)"""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def main() -> None:
    mode, first, *rest = sys.argv[1:]
    async with Client(StdioServerParameters(command=first, args=rest) if rest else first, mode=mode) as client:
        await client.call_tool("search_wiki", {"query": "double charge"})
        print(client.protocol_version, (await client.call_tool("delete_invoice", {"invoice": "INV-20817"})).content)


asyncio.run(main())
