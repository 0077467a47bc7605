"""ReAct: a support desk, where a large refund needs a person's approval."""

import json
import re
from typing import Any

from planloom.agents.agent import Agent
from planloom.demo.example import Example, Setting, last_request, off_script
from planloom.demo.shop import shop_tools
from planloom.graphs.react import react
from planloom.testing.scripted import Sent, call

TASK = "Order 1042 arrived broken. Please refund it."


def build(setting: Setting) -> Agent:
    tools = shop_tools(setting.folder)
    prompt = "You work at a shop's support desk. Look an order up before you refund it."
    return react(
        setting.model, [tools["find_order"], tools["refund"]], name="support", prompt=prompt, db=setting.db
    )


def stand_in(sent: Sent) -> Any:
    last = sent.messages[-1]
    if last.type != "tool":
        number = re.search(r"\d{4}", last_request(sent))
        return (
            ["I will look the order up.", call("find_order", order_id=number[0])]
            if number
            else off_script(TASK)
        )
    if getattr(last, "status", "") == "error":
        return f"Nothing was refunded. {json.loads(last.text)['error']}"
    if last.name == "refund":
        return last.text
    order = json.loads(last.text)
    reason = f"The {order['item']} is marked '{order['status']}', so I will refund it in full."
    return [reason, call("refund", order_id=order["id"], amount=order["total"])]


EXAMPLE = Example(TASK, build, stand_in)
