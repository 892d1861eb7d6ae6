"""`call:name{key:value}` with sorted keys and a control token for a quote, as Gemma 4 writes it."""

from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.notation import JSON_WORDS, Members, Notation

_MEMBERS = Members("{", "}", ",", ":", before_key="")
_WORDS = JSON_WORDS, JSON_WORDS._replace(null="None")


def gemma_syntax(name: str, open_tag: str, close_tag: str, quote: str) -> NotatedSyntax:
    return NotatedSyntax(
        name,
        open_tag,
        close_tag,
        separator="",
        vllm_parser=name,
        results_join_the_turn=True,
        before_name=f"{open_tag}call:",
        arguments=_MEMBERS,
        after_arguments=close_tag,
        notations=tuple(
            Notation((quote,), words, _MEMBERS, has_escapes=False, sorts_keys=True)
            for words in (_WORDS, _WORDS[::-1])
        ),
    )


SYNTAX = gemma_syntax("gemma4", "<|tool_call>", "<tool_call|>", '<|"|>')
