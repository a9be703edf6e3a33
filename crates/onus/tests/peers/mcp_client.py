"""The official SDK's client, driven by lines of JSON: mcp_client.py MODE COMMAND...

Each line is {"call": TOOL, "with": {...}}, {"read": URI} or {"list": true}, and is answered by one line.
"""

import asyncio
import json
import os
import sys
from typing import Any

import jsonschema
from mcp import Client, StdioServerParameters


async def answer(client: Client, schemas: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    if "list" in asked:
        return (await client.list_tools()).model_dump(mode="json", by_alias=True)
    if "read" in asked:
        return (await client.read_resource(asked["read"])).model_dump(mode="json", by_alias=True)
    progress = []

    async def note(_done: float, _total: float | None, message: str | None) -> None:
        progress.append(message)
        if len(progress) == asked.get("cancel_after"):
            call.cancel()

    call = asyncio.ensure_future(client.call_tool(asked["call"], asked["with"], progress_callback=note))
    try:
        result = await call
    except asyncio.CancelledError:
        return {"cancelled": True, "progress": progress}
    if not result.is_error:
        jsonschema.validate(asked["with"], schemas[asked["call"]])
    return result.model_dump(mode="json", by_alias=True)


async def main() -> None:
    mode, command, *arguments = sys.argv[1:]
    server = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await answer(client, schemas, json.loads(line))), flush=True)


asyncio.run(main())
