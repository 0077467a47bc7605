"""A small shop in SQLite, with the tools of its support desk."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from planloom.errors import ToolError
from planloom.tools.declare import tool
from planloom.tools.tool import Tool

_TABLES = """
    CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, total REAL, status TEXT);
    CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, amount REAL);
    INSERT OR IGNORE INTO orders VALUES
        ('1041', 'kettle', 39.5, 'delivered'),
        ('1042', 'espresso machine', 249.0, 'arrived broken'),
        ('1043', 'coffee grinder', 120.0, 'arrived broken'),
        ('1044', 'milk jug', 18.0, 'lost in the post');
"""
_ORDERS = "SELECT *, (SELECT total(amount) FROM refunds WHERE order_id = id) AS refunded FROM orders"


def shop_tools(folder: Path) -> dict[str, Tool[..., Any]]:
    def query(statement: str, *params: Any) -> list[dict[str, Any]]:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "shop.db", isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            connection.executescript(_TABLES)
            return [dict(row) for row in connection.execute(statement, params)]

    @tool(effect="read")
    def list_orders() -> list[dict[str, Any]]:
        """List every order."""
        return query(_ORDERS)

    @tool(effect="read")
    def find_order(order_id: str) -> dict[str, Any]:
        """Look an order up."""
        if not (orders := query(f"{_ORDERS} WHERE id = ?", order_id)):
            raise ToolError(f"There is no order {order_id}.", hint="Ask the customer to check the number.")
        return orders[0]

    @tool(effect="write", approval=lambda args: args["amount"] > 100)
    def refund(order_id: str, amount: float, idempotency_key: str) -> str:
        """Refund an order, in dollars."""
        if not query("SELECT 1 FROM refunds WHERE key = ?", idempotency_key):
            order = find_order(order_id)
            if not 0 < amount <= (left := order["total"] - order["refunded"]):
                raise ToolError(f"${left:.2f} of order {order_id} is left to refund, not ${amount:.2f}.")
            query("INSERT INTO refunds VALUES (?, ?, ?)", idempotency_key, order_id, amount)
        return f"Refunded ${amount:.2f} for order {order_id}."

    return {declared.name: declared for declared in (list_orders, find_order, refund)}
