"""The credit that public training data is owed, found from its examples' ids or its file's name."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_NEVER_SCORE = "These are the benchmark's own test splits, so this model must not be scored on it."


class _Known(NamedTuple):
    file_name: str
    example_id: str | None
    credit: str


_KNOWN = (
    _Known(
        r"seal[-_]?tools",
        r"(dev|test_(in|out)_domain)-(easy|difficult)-\d+",
        f"Seal-Tools, https://github.com/fairyshine/Seal-Tools (Apache-2.0). {_NEVER_SCORE}",
    ),
    _Known(
        r"acebench",
        r"(normal_(atom|similar_api|single_turn)\w*|special_irrelevant)_\d+",
        f"ACEBench, https://github.com/chenchen0103/ACEBench (MIT). {_NEVER_SCORE}",
    ),
    _Known(r"gsm8k", r"gsm8k-\w+-\d+", "GSM8K, https://github.com/openai/grade-school-math (MIT)."),
    _Known(
        r"(?<![a-z])snips",
        r"snips-(train|test)-\w+-\d+",
        "SNIPS, https://github.com/sonos/nlu-benchmark (CC0; Coucke et al., 2018).",
    ),
    _Known(
        r"(?<![a-z])clinc(?![a-z])",
        r"clinc-\w+-\d+",
        "CLINC, https://github.com/clinc/oos-eval (CC BY 3.0; Larson et al., 2019).",
    ),
    _Known(
        r"home-llm",
        r"home-(train|dev|test)-\d+-\w+",
        "home-llm, https://github.com/acon96/home-llm (MIT).",
    ),
    _Known(r"glaive", None, "Glaive AI's function-calling data (Apache-2.0)."),
)


def credit_for(names: Iterable[str], ids: Iterable[str] = ()) -> list[str]:
    files, ids = " ".join(Path(name).name.lower() for name in names), list(ids)
    return [
        known.credit
        for known in _KNOWN
        if re.search(known.file_name, files)
        or (known.example_id and any(map(re.compile(known.example_id).fullmatch, ids)))
    ]
