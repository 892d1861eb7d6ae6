"""How training shows the tools, which of them a specialist learns, and in which tokens."""

import os
from collections import Counter
from dataclasses import replace

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Example, Tool, schemas_of
from feasible_mass.data.tools import spellings_of, tools_digest
from feasible_mass.engine.call_formats import asked_for, full_prompt
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.learned_tools import learned_schemas
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.formats.templates import PromptStyle
from feasible_mass.formats.tool_tokens import (
    Piece,
    add_tool_tokens,
    can_have_tool_tokens,
    starting_tokens,
)

_FIXED_SHARE = 0.9  # under `auto`, this share of the examples must offer every called tool
_FEWEST_CALLS, _FEWEST_CALLS_A_TOOL = 10, 2
CALLS_FOR_A_TOKEN = 200  # with far fewer, tool tokens scored lower
_MOST_VERSIONS = 8  # only so many versions of one tool are compared


def called_tools(examples: list[Example]) -> list[Tool]:
    """Return each tool that a reference calls, in the version that is called most often. All
    spellings of one schema count as one version, and its commonest spelling is returned."""
    calls: Counter[tuple[str, str]] = Counter()
    spellings = {}
    for example in examples:
        offered = {tool["function"]["name"]: tool for tool in example.tools}
        for tool in filter(None, (offered.get(call.name) for call in example.calls)):
            key = tool["function"]["name"], strict_json.dumps(tool["function"]["parameters"])
            calls[key] += 1
            spellings[key] = tool
    by_name: dict[str, list[tuple[Tool, int]]] = {}
    for key in sorted(calls, key=calls.__getitem__):
        by_name.setdefault(key[0], []).append((spellings[key], calls[key]))
    return [_commonest(own[::-1]) for own in by_name.values()]


def _commonest(counted: list[tuple[Tool, int]]) -> Tool:
    def calls(tool: Tool) -> int:
        return sum(
            count for other, count in counted if learned_schemas([other], schemas_of([tool]))
        )

    return max((tool for tool, _ in counted[:_MOST_VERSIONS]), key=calls)


def choose_tool_prompt(requested: str, examples: list[Example], tools: list[Tool]) -> str:
    """Return `full`, `short` or `none`. `tools` are those that the examples call."""
    names = schemas_of(tools).keys()
    partial = [each for each in examples if each.tools and not names <= each.schemas.keys()]
    if requested == "none":
        if not tools:
            raise InputError(
                "`tool_prompt: none` learns the tools from the references' calls, and there are "
                "none to train on. Use `full` or `short`."
            )
        if replies := [each for each in partial if not each.calls]:
            notice(
                f"{len(replies)} replies, the first at {replies[0].source}, were offered only "
                "some of the tools. The prompt will not show that, so remove any example that "
                "replies only because a tool was missing."
            )
    if requested != "auto" or not tools:
        return "full" if requested == "auto" else requested
    calls = sum(len(example.calls) for example in examples)
    if len(partial) > (1 - _FIXED_SHARE) * len(examples):
        cause = f"{len(partial)} of {len(examples)} examples offer only some of them"
    elif calls < max(_FEWEST_CALLS, _FEWEST_CALLS_A_TOOL * len(tools)):
        cause = f"{calls} calls are too few to learn {len(tools)} tools from"
    else:
        notice(f"The tools are fixed, so the adapter learns all {len(tools)} that are called.")
        return "none"
    notice(f"The tools stand in the prompt, because {cause}. --tool_prompt chooses otherwise.")
    return "full"


def notice_listed(learned: list[Tool], examples: list[Example]) -> None:
    """Name the offered tools that a specialist will not learn."""
    schemas = schemas_of(learned)
    offers = {tools_digest(each.tools): each.tools for each in examples if learned}.values()
    known = ((tools, learned_schemas(tools, schemas)) for tools in offers)
    names = (name for tools, own in known for name in schemas_of(tools) if name not in own)
    if listed := list(dict.fromkeys(map(repr, names))):
        notice(
            f"The adapter will not learn {some_of(listed)}: no example calls them, or most calls "
            "use another schema. The prompt lists them in the short form. To add examples, "
            "run `feasible-mass draft`."
        )


def has_plentiful_calls(examples: list[Example]) -> bool:
    """Return whether nearly all calls go to tools that have enough calls to learn tokens from."""
    counts = Counter(call.name for example in examples for call in example.calls).values()
    return sum(each for each in counts if each >= CALLS_FOR_A_TOKEN) >= _FIXED_SHARE * sum(counts)


def wants_tool_tokens(
    config: Config, call_format: CallFormat, begun_with: dict[str, int] | None, suits_the_data: bool
) -> bool:
    """`begun_with` has those of the checkpoint that the run resumes from, if it does."""
    if begun_with == {}:
        obstacle = "the checkpoint was trained without them"
    elif config.kl_weight or config.self_distillation or config.label_free:
        obstacle = "this loss compares with the base, which has other tokens"
    elif not call_format.learned:
        obstacle = "only a specialist gets them, and this prompt lists the tools"
    elif not can_have_tool_tokens(call_format.tokenizer):
        obstacle = "they need a byte-level BPE tokenizer"
    elif any(os.environ.get(f"ACCELERATE_USE_{each}") == "true" for each in ("FSDP", "DEEPSPEED")):
        obstacle = "they need a whole model in each process"
    elif "lora_modules_to_save" in config.trl_only:
        obstacle = "`lora_modules_to_save` may already train the embeddings"
    elif config.tool_tokens == "auto":
        return bool(begun_with) or suits_the_data
    elif config.tool_tokens:
        return True
    else:
        obstacle = "`tool_tokens` is false"
    if begun_with:
        raise InputError(
            f"the checkpoint has tool tokens, but {obstacle}. Train with the settings that it had, "
            "or start afresh with --overwrite."
        )
    if config.tool_tokens is True:
        raise InputError(f"`tool_tokens` is true, but {obstacle}. Set it to auto.")
    return False


def with_tool_tokens(
    call_format: CallFormat, examples: list[Example], begun_with: dict[str, int] | None
) -> tuple[CallFormat, dict[int, list[int]]]:
    """Return the format with tool tokens, and for each the plain tokens that it starts from."""
    tokenizer, calls = call_format.tokenizer, Counter(c.name for e in examples for c in e.calls)

    def has_a_token(opening: Piece) -> bool:
        if begun_with:
            return opening.text in begun_with
        return calls[opening.name] >= CALLS_FOR_A_TOKEN

    pieces = [piece for each in examples for piece in call_format.pieces(each, has_a_token)]
    if begun_with:
        known = {piece.text: piece for piece in pieces if piece.is_fixed}
        texts = sorted(begun_with, key=begun_with.__getitem__, reverse=True)
        pieces = [known.get(text, Piece(text, is_fixed=True)) for text in texts]
    ids = add_tool_tokens(tokenizer, pieces)
    notice(f"The fixed text of its calls becomes {len(ids)} tool tokens.")
    by_text = {piece.text: at for piece, at in ids.items()}
    starts = {at: starting_tokens(piece, tokenizer) for piece, at in ids.items()}
    return replace(call_format, tool_tokens=by_text, key_order="any"), starts


def prompt_style(
    tool_prompt: str, learned: list[Tool], config: Config, grounds: bool = False
) -> PromptStyle:
    syntax = asked_for(config)
    if tool_prompt == "full":
        if syntax != HERMES:
            raise InputError(
                "the full prompt asks for the model's own call syntax, or for Hermes's. Remove "
                "`call_syntax`, or set `tool_prompt` to short or none."
            )
        return full_prompt(config, grounds)
    # A client that sends its tools as it wrote them must get the same prompt from the template.
    spellings = {tool: spellings_of(schema) for tool, schema in schemas_of(learned).items()}
    return PromptStyle(tool_prompt == "short", spellings, syntax)
