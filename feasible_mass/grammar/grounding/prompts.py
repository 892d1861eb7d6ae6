"""A catalogue's names in the prompt, which is what a user would try in place of the grammar."""

from dataclasses import replace

from feasible_mass.core.records import Example, Message
from feasible_mass.grammar.grounding.names import as_written, request_of
from feasible_mass.grammar.grounding.nearest import nearest

RETRIEVED = 10


def with_all_names(example: Example) -> Example:
    """List every entry in the system message, where prompts share it."""
    lines = [
        _line(argument, [as_written(name, "", catalog) for name in catalog.first_names()])
        for argument, catalog in example.catalogs.items()
    ]
    first, *rest = example.messages
    if not lines:
        return example
    if first["role"] == "system":
        return replace(example, messages=[_with_lines(first, lines), *rest])
    return replace(
        example, messages=[Message(role="system", content="\n".join(lines)), first, *rest]
    )


def with_nearest_names(example: Example) -> Example:
    """List the entries that are nearest to the request after it, the nearest first."""
    said, messages = request_of(example), list(example.messages)
    lines = [
        _line(argument, [as_written(n.name, said, own) for n in nearest(own, said, RETRIEVED)])
        for argument, own in example.catalogs.items()
    ]
    for at in [at for at, each in enumerate(messages) if each["role"] == "user"][-1:]:
        messages[at] = _with_lines(messages[at], lines)
    return replace(example, messages=messages)


def _line(argument: str, names: list[str]) -> str:
    return f"Choices for {argument}: {'; '.join(names)}"


def _with_lines(message: Message, lines: list[str]) -> Message:
    return message | {"content": "\n".join([message["content"], *lines])}
