"""A pre-2026 protocol server, written without the SDK, that lists one tool per page."""

import json
import os
import sys
import time

if "--unresponsive" in sys.argv:
    time.sleep(600)

for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] == "initialize":
        server_info = {
            "serverInfo": {"name": "paged", "version": "1"},
            "capabilities": {"tools": {}},
        }
        reply = {"result": {"protocolVersion": "2025-06-18", **server_info}}
    elif request["method"] == "tools/list":
        page = int(params.get("cursor", 0))
        pagination = {"nextCursor": str(page + 1)} if page < 2 else {}
        tool = {"name": f"echo{page}", "inputSchema": {"type": "object"}}
        reply = {"result": {"tools": [tool], **pagination}}
    elif request["method"] == "tools/call":
        if params["arguments"].get("crash"):
            sys.exit(1)
        if raw_result := params["arguments"].get("raw_result"):
            print(f'{{"jsonrpc":"2.0","id":{request["id"]},"result":{raw_result}}}', flush=True)
            continue
        text = json.dumps([params["name"], params["arguments"], os.getpid()])
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
