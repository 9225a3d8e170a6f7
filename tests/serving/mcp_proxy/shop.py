"""A server made with the official SDK. As a program it serves stdio."""

from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field


class Consent(BaseModel):
    agreed: bool


class Receipt(BaseModel, extra="forbid"):
    total: int


def ask_consent() -> Elicit[Consent]:
    return Elicit("Go ahead?", Consent)


def make_shop() -> MCPServer:
    shop = MCPServer("shop", instructions="Sells things.", log_level="ERROR")
    waits: list[str] = []

    @shop.tool()
    def get_price(item: str, quantity: int = 1) -> str:
        return f"{quantity} {item}: {3 * quantity}"

    @shop.tool()
    def find_stock(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return f"stock in {region}"

    @shop.tool()
    def print_receipt(total: int) -> Receipt:
        return Receipt(total=total)

    @shop.tool()
    def place_order(quantity: int, consent: Annotated[Consent, Resolve(ask_consent)]) -> str:
        return f"ordered {quantity}: {consent.agreed}"

    @shop.tool()
    async def count_shelves(shelves: int, ctx: Context) -> str:
        for shelf in range(shelves):
            await ctx.report_progress(shelf, shelves)
        await ctx.close_sse_stream()  # where streams can be resumed, the answer comes on the next one
        return "counted"

    @shop.tool()
    async def wait_for_delivery(ctx: Context) -> str:
        try:
            await ctx.report_progress(0)
            await anyio.sleep_forever()
        finally:
            waits.append("cancelled")
        return "delivered"

    @shop.tool()
    def list_waits() -> str:
        return ",".join(waits)

    @shop.tool()
    def open_catalogue() -> str:
        """Adds a tool whose name is one letter from another's, and tells no one."""
        shop.add_tool(lambda item: f"all prices of {item}", name="get_prices")
        return "open"

    return shop


if __name__ == "__main__":
    make_shop().run()
