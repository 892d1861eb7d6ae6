"""What can be found in examples without a model or a tokenizer, one example at a time."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from feasible_mass.core import strict_json
from feasible_mass.core.errors import located
from feasible_mass.core.records import Example, Schema
from feasible_mass.data.findings import Finding
from feasible_mass.data.misreadings import misreadings
from feasible_mass.data.tools import tools_digest
from feasible_mass.grammar.answer_forms import form_problem
from feasible_mass.grammar.grounding.names import naming_problem
from feasible_mass.grammar.schema.simple import simplified, simplified_value
from feasible_mass.grammar.schema.validity import call_problem

_HUGE = 100_000  # characters
_FEW_WORDS = 3  # "Yes, please" is the same query only after the same earlier ones


class DatasetCheck:
    def __init__(self, evaluation: Iterable[Example] = ()) -> None:
        self._evaluated_queries: dict[str, str] = {}
        self._evaluated_tools: dict[str, str] = {}
        for example in evaluation:
            self._evaluated_queries.setdefault(_query(example), example.source)
            for call in example.calls:
                self._evaluated_tools.setdefault(call.name, example.source)
        self._seen: dict[bytes, str] = {}
        self._tools = GrammarGapCheck()

    def findings(self, example: Example) -> list[Finding]:
        tools = tools_digest(example.tools)
        with located(example.source):
            own = [Finding(example.source, example.id, *f) for f in self._found(example, tools)]
        return own + self._tools.findings(example, tools)

    def _found(self, example: Example, tools: str) -> Iterator[tuple[str, str]]:
        if example.absent:
            yield from absence(example)
        elif not example.has_reference:
            yield "no_reference", "it is a prompt alone"
        elif problem := reference_problem(example):
            yield "invalid_reference", problem
        elif example.calls and example.text.strip():
            yield "text_beside_calls", repr(example.text)
        yield from misreadings(example)
        if (content := _content(example, tools)) in self._seen:
            yield "duplicate", f"the same as {self._seen[content]}"
        self._seen.setdefault(content, example.source)
        if self._evaluated_queries and (other := self._evaluated_queries.get(_query(example))):
            yield "shared_query", f"also at {other}"
        for call in example.calls:
            if other := self._evaluated_tools.pop(call.name, None):
                yield "shared_tool", f"{call.name}, also called at {other}"


class GrammarGapCheck:
    """Names each rule that the grammar cannot enforce, where its tool is first offered."""

    def __init__(self) -> None:
        self._lists: set[str] = set()
        self._said: set[str] = set()

    def findings(self, example: Example, digest: str | None = None) -> list[Finding]:
        """`digest` is that of the example's tools, where the caller has it already."""
        if example.form:
            found = simplified_value(example.form.json_schema or {}).gaps
            gaps = [f"the answer: `{keyword}` at {path}" for path, keyword in found]
        elif (tools := digest or tools_digest(example.tools)) in self._lists:
            return []
        else:
            self._lists.add(tools)
            with located(example.source):
                gaps = [g for name, schema in example.schemas.items() for g in _gaps(name, schema)]
        new = [gap for gap in gaps if gap not in self._said]
        self._said.update(new)
        return [Finding(example.source, example.id, "unenforced", gap) for gap in new]


def reference_problem(example: Example) -> str | None:
    if example.form and example.has_reference:
        return form_problem(example.form, example.text)
    problem = naming_problem(example.calls, example)
    return problem or call_problem(example.calls, example.schemas)


def absence(example: Example) -> Iterator[tuple[str, str]]:
    if problem := naming_problem(example.absent, example):
        yield "absent", problem


def _gaps(name: str, schema: Schema) -> list[str]:
    with located(tool := f"tool {name!r}"):
        simple = simplified(schema)
    gaps = [f"{tool}: `{keyword}` at {path}" for path, keyword in simple.gaps]
    gaps += [f"{tool}: no value fits {path}, so the grammar omits it" for path in simple.dead_ends]
    return gaps + [f"{tool}: no call is valid, so the grammar omits it"] * (simple.schema is None)


def user_texts(example: Example) -> list[str]:
    """Return the user's messages, in lower case and with single spaces."""
    users = (message for message in example.messages if message["role"] == "user")
    return [_folded(message["content"]) for message in users]


def _folded(text: str) -> str:
    """A huge text stands as its hash, since a list of its words would take gigabytes."""
    return strict_json.digest(text) if len(text) > _HUGE else " ".join(text.casefold().split())


def _query(example: Example) -> str:
    texts = user_texts(example)
    return texts[-1] if texts and len(texts[-1].split()) > _FEW_WORDS else "\n".join(texts)


def _content(example: Example, tools: str) -> bytes:
    """Return a hash of all that a model sees or learns. `tools` is its tools' digest."""
    reference = [
        example.has_reference,
        example.text,
        example.form,
        *map(vars, example.calls + example.absent),
    ]
    text = repr([tools, example.turns, reference])
    return blake2b(text.encode(), digest_size=16).digest()
