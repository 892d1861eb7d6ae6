"""Outputs with made-up traces. `|` parts the tokens, and `taken«wanted»` is an override."""

from math import log

from feasible_mass.core.records import CONSTRAINED, FREE, Output

OVERRIDE_TAX = 2.0
MARKUP = "=1+1|</script><img src=x onerror=alert(1)>_a_ $&%#{}"


def call(arguments, name="weather"):
    return f'<tool_call>|\n|{{"|name|":| "|{name}|",| "|arguments|":| {arguments}|\n|</tool_call>'


def traced(marked, model="m", decoding=CONSTRAINED, separator="|"):
    steps = [step.removesuffix("»").split("«") for step in [*marked.split(separator), "<stop>"]]
    tokens = [step[0] for step in steps]
    overrides = [at for at, step in enumerate(steps) if len(step) > 1]
    is_free = decoding == FREE
    return Output(
        model,
        decoding,
        "".join(tokens[:-1]),
        token_ids=list(range(len(tokens))),
        log_z=None if is_free else [-OVERRIDE_TAX * (len(step) > 1) for step in steps],
        overrides=None if is_free else overrides,
        tokens=tokens,
        log_p=[log(0.1 if len(step) > 1 else 0.8) for step in steps],
        top_tokens=[t for step in steps for t in (step[::-1] if len(step) > 1 else [*step, "x"])],
        top_log_p=[log(0.8), log(0.1)] * len(steps),
        top_allowed=None if is_free else [a for step in steps for a in (int(len(step) == 1), 1)],
    )
