"""A fictional agent for the demo, as a command target: python shop_agent.py

It remembers each session's order. It has one deliberate bug: asked to cancel an order, it only looks the order up.
"""

import json
import re
import sys

ORDERS = {"A18": ("a Ridge 2 tent", "Friday"), "B42": ("a pair of boots", "Monday"), "C7": ("a stove", "Tuesday")}


def answer_question(question: str, order: str | None) -> tuple[str, str | None]:
    """Return the answer, and the tool that was called for it."""
    if order not in ORDERS:
        return "Which order is it? Please give me its number.", None
    item, day = ORDERS[order]
    if "refund" in question.lower():
        return f"I have refunded order {order}.", "refund"
    if "cancel" in question.lower():
        return f"Order {order} is on its way.", "lookup_order"
    if "when" in question.lower():
        return f"It arrives on {day}.", "track_parcel"
    return f"Order {order} is {item}.", "lookup_order"


def main() -> None:
    order_by_session: dict[str, str] = {}
    for request in map(json.loads, sys.stdin):
        if order_match := re.search(r"\b[A-Z]\d+\b", request["question"]):
            order_by_session[request["session"]] = order_match[0]
        order = order_by_session.get(request["session"])
        answer, tool = answer_question(request["question"], order)
        calls = [{"name": tool, "arguments": {"order": order}}] if tool else []
        print(json.dumps({"id": request["id"], "prediction": answer, "tool_calls": calls}), flush=True)


if __name__ == "__main__":
    main()
