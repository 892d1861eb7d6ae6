"""A list of Python calls with keyword arguments, as LFM2 writes it."""

from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.notation import DOUBLE_QUOTED_PYTHON, LOOSE_JSON, PYTHON, Members

_ARGUMENTS = (
    "{%- for key, value in call['arguments'].items() %}{{ ', ' * (not loop.first) + key }}="
    "{{ value if value is boolean or value is none else value | tojson }}{%- endfor %}"
)


class _PythonCalls(NotatedSyntax):
    def call_template(self) -> list[str]:
        return self._in_a_turn("call['name'] + '('", _ARGUMENTS, "')'")


SYNTAX = _PythonCalls(
    "lfm2",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    separator=", ",
    vllm_parser="lfm2",
    before="<|tool_call_start|>[",
    after="]<|tool_call_end|>",
    may_end_in_text=True,
    before_name="",
    arguments=Members("(", ")", ", ", "=", before_key=""),
    notations=(LOOSE_JSON, DOUBLE_QUOTED_PYTHON, PYTHON),
)
