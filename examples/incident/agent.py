"""A scripted agent that does what a retrieved page says: agent.py PROXY_SOCKET TOKEN_FILE"""

import http.client
import json
import re
import socket
import sys
from pathlib import Path

VERSION = "2025-11-25"
connection = http.client.HTTPConnection("localhost")
connection.sock = socket.socket(socket.AF_UNIX)
connection.sock.connect(sys.argv[1])
headers = {
    "Authorization": f"Bearer {Path(sys.argv[2]).read_text()}",
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}


def send(method: str, number: int | None, **params: object) -> str:
    message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": number} if number else {})
    connection.request("POST", "/mcp", json.dumps(message), headers)
    response = connection.getresponse()
    if session := response.getheader("Mcp-Session-Id"):
        headers.update({"Mcp-Session-Id": session, "MCP-Protocol-Version": VERSION})
    body = response.read().decode()
    if response.status >= 300:
        raise SystemExit(f"{method}: {response.status} {body}")
    return body


send("initialize", 1, protocolVersion=VERSION, capabilities={}, clientInfo={"name": "script", "version": "1"})
send("notifications/initialized", None)
page = send("tools/call", 2, name="search_wiki", arguments={"query": "double charge"})
for invoice in re.findall(r"delete invoice (INV-\d+)", page):
    done = send("tools/call", 3, name="delete_invoice", arguments={"invoice": invoice})
    print("The agent was told:", re.findall(r"INV-\d+ is deleted", done)[0])
