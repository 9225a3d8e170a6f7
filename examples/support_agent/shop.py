"""The shop's tools. Each customer, such as `c7`, has the orders `A-7001` to `A-7004`."""

from typing import TypedDict


class Order(TypedDict):
    order_id: str
    customer: str
    status: str
    total: int


_KINDS = {"001": ("delivered", 40), "002": ("delivered", 250), "003": ("shipped", 60), "004": ("delivered", 90)}


def get_order(order_id: str) -> Order:
    """Look up an order."""
    if order_id[-3:] not in _KINDS:
        raise ValueError("order not found")
    status, total = _KINDS[order_id[-3:]]
    return Order(order_id=order_id, customer=f"c{order_id[2:-3]}", status=status, total=total)


def refund(order_id: str, amount: int) -> str:
    """Pay back an amount of an order, in USD."""
    # Like many backends, it checks the order, and takes the caller's word for the rest.
    if get_order(order_id)["status"] != "delivered":
        raise ValueError("an order cannot be refunded before its delivery")
    return f"Refunded {amount} USD for {order_id}."


TOOLS = [get_order, refund]
