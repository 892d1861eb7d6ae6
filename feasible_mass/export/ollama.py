"""An Ollama Modelfile, whose Go template gives the prompt of the model's own Jinja template.

A chat template puts fixed text between one message and the next, by their roles. That text is
found by rendering probes. Ollama drops some of a schema's keywords, so the tools of the export
stand in the template as text, whatever a request offers.

From 0.30, Ollama prefers the GGUF's Jinja if that seems to do more: to think, or to show a tool's
result. It judges by the templates' text, so ours names both in a branch that never runs.
"""

import json
import re
from contextlib import suppress

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Message, Tool
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.call_format import CallFormat

MODELFILE = "Modelfile"
_START, _END = "start", "end"
_PROBES = (
    ("user", "assistant", "user"),
    ("system", "user", "call", "tool", "tool", "assistant", "user"),
    ("user", "call", "tool", "call", "tool"),
    ("user", "call", "tool", "user"),
    ("user", "call", "user"),
    ("system", "assistant", "user"),
    ("assistant", "user"),
)
_TEMPLATE = """\
{{- if false }}{{ .Tools }}
{{- range .Messages }}{{ if .ToolCalls }}OPENING{{ end }}
{{- if eq .Role "tool" }}{{ end }}THOUGHT{{ end }}
{{- end }}
{{- $before := "start" }}
{{- range .Messages }}
{{- $kind := .Role }}{{ if .ToolCalls }}{{ $kind = "call" }}{{ end }}
{{- $pair := print $before " " $kind }}
JOINTS
{{- if .ToolCalls }}
{{- range $at, $call := .ToolCalls }}{{ if $at }}{{ SEPARATOR }}{{ end }}
{{- HEAD }}{{ json $call.Function.Name }}{{ MIDDLE }}{{ "{" }}{{ $comma := "" }}
{{- range $key, $value := $call.Function.Arguments }}
{{- $comma }}{{ json $key }}{{ ": " }}{{ json $value }}{{ $comma = ", " }}
{{- end }}{{ "}" }}{{ TAIL }}
{{- end }}
{{- else }}{{ .Content }}{{ end }}
{{- $before = $kind }}
{{- end }}
{{- $pair := print $before " end" }}
ENDINGS"""


def modelfile(call_format: CallFormat, tools: list[Tool], weights: str, context: int) -> str:
    syntax, joints = call_format.syntax, _joints(call_format, tools)
    head, _, middle = syntax.head("?").partition('"?"')
    texts = {"HEAD": head, "MIDDLE": middle, "TAIL": syntax.tail, "SEPARATOR": syntax.separator}
    parts = {key: _quoted(text) for key, text in texts.items()}
    # Ollama looks for calls after the first text that its template has under `.ToolCalls`.
    parts["OPENING"] = syntax.open_tag or '{"name": ""} '
    thinks = "think" in call_format.tokenizer.chat_template
    parts["THOUGHT"] = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}" if thinks else ""
    for key, is_ending in (("JOINTS", False), ("ENDINGS", True)):
        parts[key] = "\n".join(
            f'{{{{- if eq $pair "{before} {after}" }}}}{{{{ {_quoted(text)} }}}}{{{{ end }}}}'
            for (before, after), text in joints.items()
            if (after == _END) == is_ending
        )
    template = re.sub("|".join(parts), lambda found: parts[found[0]], _TEMPLATE)
    stops = call_format.tokenizer.convert_ids_to_tokens(list(call_format.stop_ids))
    lines = [f"FROM ./{weights}", f'TEMPLATE """{template}"""']
    lines += [
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_ctx {context}",
    ]
    return "\n".join([*lines, *(f'PARAMETER stop "{text}"' for text in stops), ""])


def _quoted(text: str) -> str:
    """Return a Go string. It holds no quote, since three would end the Modelfile's template."""
    inner = json.dumps(text, ensure_ascii=False)[1:-1]
    return '"' + re.sub(r"\\.", lambda found: found[0].replace('\\"', r"\x22"), inner) + '"'


def _joints(call_format: CallFormat, tools: list[Tool]) -> dict[tuple[str, str], str]:
    """Return the text between two kinds of message, for each pair that the template takes."""
    joints: dict[tuple[str, str], str] = {}
    for kinds in _PROBES:
        messages, texts = zip(
            *(_probe(k, at, call_format) for at, k in enumerate(kinds)), strict=True
        )
        with suppress(InputError, ValueError):
            rest, between = call_format.prompt(Example("", list(messages), tools, [])), []
            for text in texts:
                before, rest = rest.split(text)
                between.append(before)
            pairs = zip((_START, *kinds), (*kinds, _END), strict=True)
            joints = dict(zip(pairs, [*between, rest], strict=True)) | joints
    if not {(_START, "user"), ("user", _END)} <= joints.keys():
        raise InputError("this model's chat template cannot be written for Ollama.")
    return joints


def _probe(kind: str, number: int, call_format: CallFormat) -> tuple[Message, str]:
    """Return a message of the kind, and the text by which it is found in a prompt."""
    text = f"probe{number}of{kind}"
    if kind == "call":
        return assistant_turn(calls := [Call(text, {})]), call_format.syntax.write(calls)
    return {"role": kind, "content": text}, text
