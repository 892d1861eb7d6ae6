"""The call syntaxes, and the lenient reading that finds a call in any of them.

To add one, define it here and list it in `_ALL`. A model gets the first syntax whose spelling
of a call its chat template produces.
"""

import re

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.notated import NotatedSyntax, Reader
from feasible_mass.formats.syntax import Schemas, Syntax, as_call, with_decoded_arguments
from feasible_mass.grammar.notation import JSON, JSON_WORDS, PYTHON_WORDS, Members, Notation
from feasible_mass.grammar.tags import Grammar, json_value, literal, sequence

# These three read the same texts, and differ only in what they write.
_LOOSE_JSON = JSON._replace(quotes=('"', "'"), words=(JSON_WORDS, PYTHON_WORDS))
_PYTHON = JSON._replace(quotes=("'", '"'), words=(PYTHON_WORDS, JSON_WORDS))
_DOUBLE_QUOTED_PYTHON = _PYTHON._replace(quotes=_LOOSE_JSON.quotes)

# Hermes, Qwen3, Granite and SmolLM3. A model without a syntax of its own gets this one.
HERMES = Syntax("hermes", "<tool_call>", "</tool_call>", separator="\n", vllm_parser="hermes")

# Bare JSON. Llama's template has no form for parallel calls, so they are joined by "; ".
LLAMA = Syntax(
    "llama",
    open_tag="",
    close_tag="",
    separator="; ",
    vllm_parser="llama3_json",
    arguments_key="parameters",
    optional_prefix="<|python_tag|>",
)

# One JSON list of calls between two tags.
_PHI4_MINI = Syntax(
    "phi4_mini",
    "<|tool_call|>",
    "<|/tool_call|>",
    separator=", ",
    vllm_parser="",  # vLLM's phi4_mini_json reads `functools[...]` instead
    before="<|tool_call|>[",
    after="]<|/tool_call|>",
)

# An XML element for each argument. Strings have no quotes, so only the schema tells "5" from 5.
_QWEN_XML = NotatedSyntax(
    "qwen_xml",
    "<tool_call>",
    "</tool_call>",
    separator="\n",
    vllm_parser="qwen3_coder",
    before_name="<tool_call>\n<function=",
    after_name=">\n",
    arguments=Members("", "</function>", "", ">\n", "<parameter=", "\n</parameter>\n"),
    after_arguments="\n</tool_call>",
    notations=(_LOOSE_JSON, _PYTHON),
)


def _gemma(name: str, open_tag: str, close_tag: str, quote: str) -> NotatedSyntax:
    """`call:name{key:value}`, with sorted keys and a control token as the quote."""
    members = Members("{", "}", ",", ":", before_key="")
    words = JSON_WORDS, JSON_WORDS._replace(null="None")
    notation = Notation((quote,), words, members, has_escapes=False, sorts_keys=True)
    return NotatedSyntax(
        name,
        open_tag,
        close_tag,
        separator="",
        vllm_parser=name,
        results_join_the_turn=True,
        before_name=f"{open_tag}call:",
        arguments=members,
        after_arguments=close_tag,
        notations=(notation, notation._replace(words=words[::-1])),
    )


_GEMMA4 = _gemma("gemma4", "<|tool_call>", "<tool_call|>", '<|"|>')
_FUNCTIONGEMMA = _gemma("functiongemma", "<start_function_call>", "<end_function_call>", "<escape>")


class _PythonCalls(NotatedSyntax):
    """A list of Python calls with keyword arguments."""

    def call_template(self) -> list[str]:
        arguments = (
            "{%- for key, value in call['arguments'].items() %}{{ ', ' * (not loop.first) + key }}="
            "{{ value if value is boolean or value is none else value | tojson }}{%- endfor %}"
        )
        return self._in_a_turn("call['name'] + '('", arguments, "')'")


_LFM2 = _PythonCalls(
    "lfm2",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    separator=", ",
    vllm_parser="lfm2",
    before="<|tool_call_start|>[",
    after="]<|tool_call_end|>",
    may_end_in_text=True,
    arguments=Members("(", ")", ", ", "=", before_key=""),
    notations=(_LOOSE_JSON, _DOUBLE_QUOTED_PYTHON, _PYTHON),
)


class _NameThenJson(NotatedSyntax):
    """`[TOOL_CALLS]name[ARGS]` and a JSON object."""

    @property
    def tags(self) -> tuple[str, ...]:
        return self.open_tag, self.after_name

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        return sequence(literal(self.head(name)), json_value(simple, bounded))

    def _read_call(self, reader: Reader, schemas: Schemas) -> Call:
        start, call = reader.at, super()._read_call(reader, schemas)
        written = reader.text[start : reader.at].partition(self.after_name)[2]
        return Call(call.name, strict_json.loads(written))  # refuses Python's escapes


_MISTRAL = _NameThenJson(
    "mistral",
    "[TOOL_CALLS]",
    close_tag="",
    separator="",
    vllm_parser="mistral",
    before_name="[TOOL_CALLS]",
    after_name="[ARGS]",
    arguments=JSON.members,
    notations=(JSON,),
)

_ALL = (HERMES, LLAMA, _QWEN_XML, _GEMMA4, _FUNCTIONGEMMA, _LFM2, _MISTRAL, _PHI4_MINI)
SYNTAXES: dict[str, Syntax] = {each.name: each for each in _ALL}

_BY_TAG = {each.open_tag: each for each in SYNTAXES.values() if isinstance(each, NotatedSyntax)}
_START = re.compile("|".join([r'\{\s*"', *map(re.escape, _BY_TAG)]))


def find_calls(text: str, schemas: Schemas | None = None) -> list[Call]:
    """Return every call in the text, wherever it stands and in whichever syntax."""
    calls, position = [], 0
    while start := _START.search(text, position):
        if syntax := _BY_TAG.get(start[0]):
            found, end = syntax.calls_at(text, start.start(), schemas or {})
        else:
            found, end = _json_call_at(text, start.start())
        calls += found
        position = end if found else start.start() + 1
    return calls


def _json_call_at(text: str, start: int) -> tuple[list[Call], int]:
    try:
        value, end = strict_json.decode_at(text, start)
    except ValueError:
        return [], start
    value = with_decoded_arguments(value)
    call = as_call(value, "arguments") or as_call(value, "parameters")
    return [call] if call else [], end
