"""Finds the problems in examples that show without a model or a tokenizer."""

import re
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b

from feasible_mass.core import strict_json
from feasible_mass.core.errors import located
from feasible_mass.core.records import Example, Message, Schema
from feasible_mass.data.findings import Finding
from feasible_mass.data.json_records import packed_conversation
from feasible_mass.data.tools import tools_digest
from feasible_mass.grammar.answer_forms import form_problem
from feasible_mass.grammar.grounding.names import naming_problem
from feasible_mass.grammar.schema.dates import PATTERNS
from feasible_mass.grammar.schema.simple import Simple, simplified, simplified_value
from feasible_mass.grammar.schema.structure import parts_with_paths
from feasible_mass.grammar.schema.validity import call_problem

_HUGE_TEXT = 100_000  # characters
_FEW_WORDS = 3  # a query as short as "Yes, please" is compared together with the earlier ones

_NAME = r"(?P<name>[\w.:-]+)"
_CALL_FORMS = [
    re.compile(form, re.MULTILINE)
    for form in (
        rf"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']{_NAME}["']\s*[,}}]""",
        rf"^[ \t`\[]*(?:<\|\w+\|>\[?)?{_NAME}\((?:\w+\s*=|\{{|\)\]?\s*$)",  # Python
        rf"""<(?:function|invoke)(?:=| name=["']?){_NAME}""",
        rf"(?:^Action: *|\[TOOL_CALLS\]|\bcall:){_NAME}",
        rf"""\A\W*\{{\s*["']{_NAME}["']\s*:\s*["']?\{{""",  # the name as a key
    )
]
_ANY_CALL = re.compile(r"""\W*\{\s*["']name["']\s*:[^{}]*["'](?:arguments|parameters)["']\s*:""")
_SEARCHED_FOR_CALLS = 20_000  # characters


class DatasetCheck:
    """Checks examples one by one, also against earlier ones and against the evaluation data."""

    def __init__(self, evaluation: Iterable[Example] = ()) -> None:
        self._evaluated_queries: dict[str, str] = {}
        self._evaluated_tools: dict[str, str] = {}
        for example in evaluation:
            self._evaluated_queries.setdefault(_query(example), example.source)
            for call in example.calls:
                self._evaluated_tools.setdefault(call.name, example.source)
        self._seen: dict[bytes, str] = {}
        self._gaps = GrammarGapCheck()

    def findings(self, example: Example) -> list[Finding]:
        tools = tools_digest(example.tools)
        overlaps = [Finding(example.source, example.id, *f) for f in self._overlaps(example, tools)]
        return example_findings(example) + overlaps + self._gaps.findings(example, tools)

    def _overlaps(self, example: Example, tools: str) -> Iterator[tuple[str, str]]:
        if (content := _fingerprint(example, tools)) in self._seen:
            yield "duplicate", f"the same as {self._seen[content]}"
        self._seen.setdefault(content, example.source)
        if self._evaluated_queries and (other := self._evaluated_queries.get(_query(example))):
            yield "shared_query", f"also at {other}"
        for call in example.calls:
            if other := self._evaluated_tools.pop(call.name, None):
                yield "shared_tool", f"{call.name}, also called at {other}"


class GrammarGapCheck:
    """Reports each schema rule that the grammar cannot enforce, once, where it first appears."""

    def __init__(self) -> None:
        self._tool_lists: set[str] = set()
        self._reported: set[str] = set()

    def findings(self, example: Example, digest: str | None = None) -> list[Finding]:
        """Pass the `digest` of the example's tools to avoid computing it again."""
        if example.form:
            schema = example.form.json_schema or {}
            gaps = [f"the answer: {gap}" for gap in gaps_of(schema, simplified_value(schema))]
        elif (tools := digest or tools_digest(example.tools)) in self._tool_lists:
            return []
        else:
            self._tool_lists.add(tools)
            with located(example.source):
                gaps = [
                    g
                    for name, schema in example.schemas.items()
                    for g in _gaps_of_tool(name, schema)
                ]
        new = [gap for gap in gaps if gap not in self._reported]
        self._reported.update(new)
        return [Finding(example.source, example.id, "unenforced", gap) for gap in new]


def example_findings(example: Example) -> list[Finding]:
    """Return the problems of one example on its own."""
    with located(example.source):
        return [Finding(example.source, example.id, *each) for each in _problems(example)]


def _problems(example: Example) -> Iterator[tuple[str, str]]:
    """Yield (kind, reason)."""
    if example.absent:
        if problem := naming_problem(example.absent, example):
            yield "absent", problem
    elif not example.has_reference:
        yield "no_reference", "it has only a prompt"
    elif problem := reference_problem(example):
        yield "invalid_reference", problem
    elif example.calls and example.text.strip():
        yield "text_beside_calls", repr(example.text)
    if example.has_reference and not (example.calls or example.form or example.answers):
        if not example.text.strip() and "irrelevance" not in example.id:  # BFCL gives no text
            yield "empty_reference", "it has no text and no call"
        elif looks_like_a_call(example.text, example.schemas):
            yield "reply_like_a_call", f"{example.text!r}. Put calls under `tool_calls`."
    for number, message in enumerate(example.messages, 1):
        if message["role"] != "tool" and packed_conversation(message["content"]):
            yield "packed_conversation", f"message {number}. Put its turns under `messages`."
    if number := stray_result(example.messages):
        yield "stray_result", f"message {number}"


def reference_problem(example: Example) -> str | None:
    """Return why the reference breaks its form, catalogue or schema, or None if it is valid."""
    if example.form and example.has_reference:
        return form_problem(example.form, example.text)
    problem = naming_problem(example.calls, example)
    return problem or call_problem(example.calls, example.schemas)


def gaps_of(schema: Schema, simple: Simple) -> list[str]:
    """List the rules that the grammar lacks, and the formats that nothing checks."""
    formats = [(path, s["format"]) for path, s in parts_with_paths(schema) if "format" in s]
    unchecked = [f"`format: {name}` at {path}" for path, name in formats if name not in PATTERNS]
    return [f"`{keyword}` at {path}" for path, keyword in simple.gaps] + unchecked


def _gaps_of_tool(name: str, schema: Schema) -> list[str]:
    with located(tool := f"tool {name!r}"):
        simple = simplified(schema)
    gaps = [f"{tool}: {gap}" for gap in gaps_of(schema, simple)]
    gaps += [f"{tool}: no value fits {path}, so the grammar omits it" for path in simple.dead_ends]
    if simple.schema is None:
        gaps.append(f"{tool}: no call is valid, so the grammar omits it")
    return gaps


def user_texts(example: Example) -> list[str]:
    """Return the user's messages, in lower case and with single spaces."""
    users = (message for message in example.messages if message["role"] == "user")
    return [_folded(message["content"]) for message in users]


def _folded(text: str) -> str:
    """A huge text is replaced by its hash, since a list of its words would take gigabytes."""
    return strict_json.digest(text) if len(text) > _HUGE_TEXT else " ".join(text.casefold().split())


def _query(example: Example) -> str:
    texts = user_texts(example)
    return texts[-1] if texts and len(texts[-1].split()) > _FEW_WORDS else "\n".join(texts)


def _fingerprint(example: Example, tools: str) -> bytes:
    """Hash everything that a model sees or learns. `tools` is the digest of the tools."""
    reference = [
        example.has_reference,
        example.text,
        example.form,
        *map(vars, example.calls + example.absent),
    ]
    text = repr([tools, example.turns, reference])
    return blake2b(text.encode(), digest_size=16).digest()


def looks_like_a_call(text: str, tools: Collection[str]) -> bool:
    """Return whether a plain reply seems to be a tool call, in any common syntax."""
    text = text[:_SEARCHED_FOR_CALLS]
    names = (found["name"] for form in _CALL_FORMS for found in form.finditer(text))
    return bool(_ANY_CALL.match(text)) or any(name in tools for name in names)


def stray_result(messages: list[Message]) -> int:
    """Return the position, from 1, of the first result that answers no open call, or 0."""
    open_ids: list[str | None] = []
    for number, message in enumerate(messages, 1):
        if message["role"] == "assistant":
            open_ids += [call.get("id") for call in message.get("tool_calls", [])]
        elif message["role"] == "tool":
            given = message.get("tool_call_id")
            fitting = [each for each in open_ids if not (given and each) or each == given]
            if not fitting:
                return number
            open_ids.remove(fitting[0])
    return 0
