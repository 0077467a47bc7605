"""Stands in for a model, so that the example needs no key."""

import json
import time

from planloom.testing import ScriptedModel, call

HELP = (
    "I am a scripted stand-in for a model, so I know only two things. Ask where your order is, and I will "
    "look it up. Ask for a refund, and I will prepare one for you to confirm. While I write, try reloading "
    "the page: the answer carries on from where it was."
)


def reply(sent):
    asked = next(message.text for message in reversed(sent.messages) if message.type == "human").lower()
    last = sent.messages[-1]
    if last.type != "tool":
        is_about_an_order = "order" in asked or "refund" in asked
        return ["Let me look that up.", call("last_order")] if is_about_an_order else HELP
    if last.name == "refund":
        if last.status == "error":
            return "I have not refunded anything. Your order stays as it is."
        return f"{last.text} The money should be back with you within five working days."
    order = json.loads(last.text)
    if "refund" in asked:
        return [
            f"I can refund ${order['price']} for your {order['item']}.",
            call("refund", order=order["order"]),
        ]
    return (
        f"Your {order['item']}, order {order['order']}, left our warehouse this morning. The courier expects "
        "to reach you tomorrow between nine and noon, and will leave it with a neighbour if you are out. "
        "If anything is wrong with it, ask me for a refund."
    )


class WordByWord(ScriptedModel):
    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            time.sleep(0.09)
            yield chunk


scripted = WordByWord(reply)
