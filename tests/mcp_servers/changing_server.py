"""A server on the official SDK whose tools change. With an argument it serves HTTP."""

import socket
import sys

import pydantic
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("changing", log_level="CRITICAL")


@server.tool()
def old_tool() -> str:
    return "old"


@server.tool()
async def replace_tool(context: Context) -> str:
    server.remove_tool("old_tool")
    server.add_tool(lambda: "new", name="new_tool")
    await context.notify_tools_changed()
    return "replaced"


@server.tool()
def raise_error(code: int) -> str:
    if code:
        raise MCPError(code, "Raised after the effect")
    return pydantic.TypeAdapter(int).validate_python("not a number")


async def raise_validation_error(context, call_next):
    if context.method == "tools/call" and context.params["arguments"].get("code") == 1:
        types.TextContent.model_validate({})
    return await call_next(context)


server.middleware.append(raise_validation_error)

if sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
