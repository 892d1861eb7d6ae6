"""Finds the examples that are turns of one conversation.

They are found by content, so it does not matter whether a file has a conversation on one line or,
as a log does, a line for each turn.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from feasible_mass.core.records import Example, Message
from feasible_mass.data.messages import assistant_turn


def whole(example: Example) -> list[Message]:
    """Return the example's messages, with its reference as the last."""
    return [*example.messages, assistant_turn(example.calls or example.absent, example.text)]


def conversations(examples: Sequence[Example]) -> list[list[int]]:
    """Return each conversation's turns as indices. A turn's prompt holds all the turns before it.

    Every example is in exactly one conversation, and conversations are in the order of their
    first turns.
    """
    if all(each.turn == 1 for each in examples):
        return [[at] for at in range(len(examples))]
    found: list[list[int]] = []
    # By all that has been said so far, and then by record, since many open with the same "Hi".
    unfinished: dict[int, dict[str, list[int]]] = defaultdict(dict)
    for at in sorted(range(len(examples)), key=lambda at: len(examples[at].messages)):
        example = examples[at]
        record = example.id.rpartition("#")[0] or f"#{at}"
        *earlier, own = accumulate(map(_hash, whole(example)), lambda *pair: hash(pair))
        if waiting := next((unfinished[key] for key in earlier[::-1] if unfinished.get(key)), None):
            turns = waiting.pop(record if record in waiting else next(iter(waiting)))
        else:
            found.append(turns := [])
        turns.append(at)
        unfinished[own][record] = turns
    return sorted(found)


def _hash(message: Message) -> int:
    """A call counts by its tool alone, since a reference and a history may spell it differently."""
    tools = tuple(call["function"]["name"] for call in message.get("tool_calls", ()))
    return hash((message["role"], tools or message["content"].strip()))
