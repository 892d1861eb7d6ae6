"""`[TOOL_CALLS]name[ARGS]` and a JSON object, as Mistral's newer models write it."""

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.notation import JSON
from feasible_mass.formats.notation_reader import Reader
from feasible_mass.formats.syntax import Schemas
from feasible_mass.grammar.tags import Grammar, json_value, literal, sequence


class _NameThenJson(NotatedSyntax):
    @property
    def tags(self) -> tuple[str, ...]:
        return self.open_tag, self.after_name

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        return sequence(literal(self.head(name)), json_value(simple, bounded))

    def _read_call(self, reader: Reader, schemas: Schemas) -> Call:
        start, call = reader.at, super()._read_call(reader, schemas)
        written = reader.text[start : reader.at].partition(self.after_name)[2]
        return Call(call.name, strict_json.loads(written))  # the reader takes Python's escapes too


SYNTAX = _NameThenJson(
    "mistral",
    "[TOOL_CALLS]",
    "",
    separator="",
    vllm_parser="mistral",
    before_name="[TOOL_CALLS]",
    after_name="[ARGS]",
    arguments=JSON.members,
    notations=(JSON,),
)
