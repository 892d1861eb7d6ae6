"""A trace whose `input` is the JSON text of its messages or of its request, as Langfuse's is."""

from feasible_mass.core.records import Json
from feasible_mass.data.embedded import packed_conversation
from feasible_mass.data.readers import exchange


def matches(record: Json) -> bool:
    text = record.get("input")
    return isinstance(text, str) and "messages" not in record and bool(packed_conversation(text))


def read(record: Json) -> Json:
    packed = packed_conversation(record["input"])
    is_request = isinstance(packed, dict) and "role" not in packed
    return exchange.read(record | {"input": packed if is_request else {"input": packed}})
