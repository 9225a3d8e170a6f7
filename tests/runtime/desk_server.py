"""A server made with the official SDK, whose tools declare no outputs and answer in text blocks."""

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

desk = MCPServer("desk", log_level="CRITICAL")
closed = set()


@desk.tool()
def find_customer(email: str):
    return {"id": "C7", "name": "Ann", "email": email}


@desk.tool()
def list_tickets(customer_id: str):
    return [{"ticket_id": name, "state": "open"} for name in {"C7": ["T1", "T2"]}[customer_id]]


@desk.tool()
def close_ticket(ticket_id: str):
    if ticket_id in closed:
        raise ToolError(f"{ticket_id} is closed already")
    closed.add(ticket_id)
    return f"closed {ticket_id}"


@desk.tool()
def send_note(text: str, lines: list[str]):
    return f"{text}: {', '.join(lines)}"


if __name__ == "__main__":
    desk.run()
