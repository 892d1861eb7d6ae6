"""Holds out a test set in whole groups, so that nothing stands on both sides."""

import random
from collections import Counter
from collections.abc import Hashable

from feasible_mass.data.survey import user_texts
from feasible_mass.errors import InputError
from feasible_mass.records import Example

SPLIT_KINDS = ("conversation", "tool")


class Split:
    """A conversation is known by its first user message, which also ties a log's lines together.
    By tool, conversations that call the same tool are one group as well."""

    def __init__(self, by: str) -> None:
        self._by = by
        self._leaders: dict[Hashable, Hashable] = {}
        self._conversations: list[Hashable] = []

    def add(self, example: Example) -> None:
        conversation = hash(next(iter(user_texts(example)), example.source))
        self._conversations.append(conversation)
        if self._by == "tool":
            earlier = (c["function"] for m in example.messages for c in m.get("tool_calls", []))
            for name in (*(call["name"] for call in earlier), *(c.name for c in example.calls)):
                self._leaders[self._leader(conversation)] = self._leader(name)

    def held_out(self, share: float, seed: int) -> list[bool]:
        """For each example added. As near to `share` as whole groups come, drawn at random."""
        groups = [self._leader(conversation) for conversation in self._conversations]
        sizes = Counter(groups)
        if len(sizes) < 2:
            cause = "one conversation, or all open with the same words. Add others"
            if self._by == "tool":
                cause = "tied together by the tools that they call. Split by conversation"
            raise InputError(f"the examples cannot be split: they are {cause}.")
        order, chosen, missing = list(sizes), set[Hashable](), share * len(groups)
        random.Random(seed).shuffle(order)
        for group in order:
            if sizes[group] < 2 * missing and len(chosen) < len(order) - 1:
                chosen.add(group)
                missing -= sizes[group]
        chosen = chosen or {min(order, key=sizes.__getitem__)}
        return [group in chosen for group in groups]

    def _leader(self, member: Hashable) -> Hashable:
        while (leader := self._leaders.get(member, member)) != member:
            self._leaders[member] = self._leaders.get(leader, leader)
            member = leader
        return member
