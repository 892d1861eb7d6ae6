"""Examples as token ids, labelled by position. Arrow would change the arguments themselves."""

from collections import defaultdict

from datasets import Dataset

from feasible_mass.data.schemas import call_problem
from feasible_mass.errors import InputError, notice, some_of
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import Example

IGNORED = -100


def training_rows(
    examples: list[Example], call_format: CallFormat, max_length: int | None
) -> Dataset:
    """A row that cannot be trained on whole is left out and reported, never cut."""
    rows, left_out = [], defaultdict(list)
    for example in examples:
        if problem := call_problem(example.calls, example.schemas):
            left_out["the reference is invalid"].append(f"{example.source} ({problem})")
            continue
        prompt, target = call_format.prompt_ids(example), call_format.target_ids(example)
        if max_length is not None and len(prompt) + len(target) > max_length:
            left_out[f"of max_length, {max_length} tokens"].append(example.source)
        else:
            rows.append({"input_ids": prompt + target, "labels": [IGNORED] * len(prompt) + target})

    reasons = [f"{len(at)} because {why}: {some_of(at)}" for why, at in left_out.items()]
    if not rows:
        raise InputError(f"no example can be trained on ({'; '.join(reasons)}). Correct that.")
    notice(f"{len(rows)} of {len(examples)} examples can be trained on.")
    for reason in reasons:
        notice(f"Left out {reason}")
    if mixed := [example.source for example in examples if example.calls and example.text]:
        notice(f"Only the calls are learned where text stands beside them: {some_of(mixed)}")
    return Dataset.from_list(rows)
