"""A server on the official SDK. With an argument it serves HTTP and prints its port."""

import os
import socket
import sys
from decimal import Decimal

import anyio
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

shop = MCPServer("shop", log_level="ERROR")
payments, cancelled = [], []


@shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def price(item: str) -> int:
    """The price of an item, in taka."""
    if item != "চা":
        raise ToolError(f"We do not sell {item}")
    return 120


@shop.tool()
def pay(amount: Decimal) -> str:
    """Pay an amount."""
    payments.append(amount)
    return f"paid {amount}"


@shop.tool()
def facts() -> dict:
    return {
        "pid": os.getpid(),
        "env": list(os.environ),
        "paid": len(payments),
        "cancelled": cancelled,
    }


@shop.tool()
def get_photo(size: int = 10):
    return ["The shop", Image(data=b"\x89PNG" + bytes(size), format="png")]


@shop.tool()
def get_stock(summary: str = "") -> types.CallToolResult:
    content = [types.TextContent(text=summary)] if summary else []
    return types.CallToolResult(content=content, structured_content={"tea": 3, "rice": 40})


@shop.tool()
async def report_steps(context: Context) -> str:
    await context.report_progress(1, 2)
    await context.report_progress(2, 2, "nearly there")
    await anyio.sleep(0.05)
    return "counted"


@shop.tool()
async def wait_forever() -> str:
    try:
        await anyio.sleep_forever()
    finally:
        cancelled.append("wait_forever")


@shop.tool()
def exit_process() -> str:
    os._exit(1)


def require_authorization(app):
    async def check_authorization(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer open") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    return check_authorization


if sys.argv[1:]:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(require_authorization(shop.streamable_http_app()), log_level="error")
    uvicorn.Server(config).run([listener])
else:
    shop.run()
