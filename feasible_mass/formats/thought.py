"""The thought with which a reasoning model opens its turn, and the switch that turns it off."""

from dataclasses import dataclass, replace

from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.probes import QUESTION, Probe
from feasible_mass.formats.syntaxes import SYNTAXES

_THINKING_OFF = (
    "{%- if enable_thinking is not defined %}{%- set enable_thinking = false %}{%- endif %}\n"
)
_ALWAYS_THINKS = "{#- The template above always opens a thought. This leaves it empty. #}"


@dataclass(frozen=True)
class Thought:
    opening: str
    close_tag: str
    joint: str  # between the tag and the answer
    switch: tuple[tuple[str, object], ...] = (("enable_thinking", True),)  # for the template
    max_tokens: int = 0

    def is_open_in(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening.strip())


_THOUGHTS = (
    Thought("<think>\n", "</think>", "\n\n"),
    Thought("<|channel>thought\n", "<channel|>", ""),
    Thought("[THINK]", "[/THINK]", "", (("reasoning_effort", "high"),)),
)


def thought_of(probe: Probe) -> Thought | None:
    """Return how the model marks a thought, if its template or its vocabulary shows that."""
    reply = assistant_turn([], "probe reply")
    answered = probe.render(QUESTION, reply | {"reasoning_content": "-"}, enable_thinking=True)
    texts = probe.prompt(enable_thinking=False), answered.rpartition(reply["content"])[0]
    for thought in _THOUGHTS:
        tag = thought.close_tag
        if tag in probe.template or tag in probe.tokenizer.get_added_vocab():
            joints = (text.rpartition(tag)[2] for text in texts if text.rstrip().endswith(tag))
            return replace(thought, joint=next(joints, thought.joint))
    return None


def with_thinking_off(probe: Probe, closes: bool) -> str:
    """Return a template whose prompt holds no open thought, unless `enable_thinking` is passed.
    A template that has no such switch gets one only if `closes`."""
    template, prompt = probe.template, probe.prompt(enable_thinking=False)
    if probe.prompt() != prompt:
        template = _THINKING_OFF + template
    if closes and any(each.is_open_in(prompt) for each in _THOUGHTS):
        thought = thought_of(probe) or _THOUGHTS[0]
        closing = "\n" * prompt.endswith("\n") + thought.close_tag + thought.joint
        template += (
            f"\n{_ALWAYS_THINKS}\n{{%- if add_generation_prompt and not enable_thinking %}}"
            f"{{{{- {closing!r} }}}}{{%- endif %}}"
        )
    return template


def always_thinks(template: str) -> bool:
    return _ALWAYS_THINKS in template


def split_thought(text: str) -> tuple[str | None, str]:
    """Return the thought with which another program's output begins, and what follows it. The
    prompt may have opened it."""
    for each in _THOUGHTS:
        thought, tag, rest = text.partition(each.close_tag)
        opening = each.opening.strip()
        if tag and (thought.lstrip().startswith(opening) or not _may_quote_the_tag(thought)):
            return thought.strip().removeprefix(opening).strip(), rest.lstrip()
    return None, text


def _may_quote_the_tag(before: str) -> bool:
    """Say whether the text opens as a call or as JSON does, so that the tag is part of a value."""
    tags = (each.open_tag for each in SYNTAXES.values() if each.open_tag)
    return before.lstrip().startswith(("{", "[{", *tags))
