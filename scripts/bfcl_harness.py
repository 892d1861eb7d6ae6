"""Sets an untuned Granite 4's free cell beside what BFCL's own prompt and parser give.

It takes the folder of a `compare` on BFCL's files, and needs `pip install --no-deps bfcl-eval`.
The outputs under BFCL's prompt are kept in that folder, so a second start resumes.
"""

import argparse
import sys
from collections import defaultdict
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from feasible_mass.evaluate.runs.trace_file import TraceFile
from tqdm.auto import tqdm

from feasible_mass.core.records import FREE, Json, Sample
from feasible_mass.data.json_records import read_records
from feasible_mass.data.readers.datasets import read_ground_truth
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.hardware import keep_freed_memory
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import decode
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.runs.read import read_run
from feasible_mass.evaluate.scoring.summary import CellName
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.report.table import Rows, Table, markdown_table

PYTHON_HINT = " Note that the provided function is in Python 3 syntax."  # BFCL appends it
MAX_NEW_TOKENS = 256


class Harness:
    """BFCL's handler and checker, without the vendors' clients that their package imports."""

    def __init__(self) -> None:
        configs: Any = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
        stand_ins: Any = {
            "bfcl_eval.constants.model_config": SimpleNamespace(MODEL_CONFIG_MAPPING=configs),
            "bfcl_eval.model_handler.local_inference.base_oss_handler": SimpleNamespace(
                OSSHandler=object
            ),
            "bfcl_eval.model_handler.utils": SimpleNamespace(convert_to_function_call=None),
            "overrides": SimpleNamespace(override=lambda method: method),
        }
        sys.modules.update(stand_ins)
        granite = import_module("bfcl_eval.model_handler.local_inference.granite_4")
        self._handler = object.__new__(granite.Granite4FCHandler)
        self._check = import_module("bfcl_eval.eval_checker.ast_eval.ast_checker").ast_checker
        self._python = import_module("bfcl_eval.constants.enums").Language.PYTHON

    def prompt(self, record: Json) -> str:
        tools = [
            tool | {"description": tool["description"] + PYTHON_HINT} for tool in record["function"]
        ]
        return self._handler._format_prompt(record["question"][0], tools)

    def is_right(self, record: Json, answers: Any, text: str) -> bool:
        """An output that its parser fails on makes no call."""
        category = record["id"].rpartition("_")[0]
        try:
            calls = self._handler.decode_ast(text, self._python, False)
        except (AttributeError, KeyError, ValueError):
            calls = []
        if "irrelevance" in category:
            return not calls
        try:
            return self._check(
                deepcopy(record["function"]), calls, answers, self._python, category, ""
            )["valid"]
        except (AttributeError, TypeError):  # it stumbles over some values of a wrong type
            return False


def decoded(model: str, prompts: dict[str, tuple[str, Sample]], store: TraceFile) -> dict[str, str]:
    """Return each prompt's free output. Ours is its first guess, which only saves time."""
    call_format = load_call_format(source := find_model(model))
    done, encode = dict(store.items()), call_format.tokenizer.encode
    jobs = {
        Job(
            encode(text, add_special_tokens=False),
            None,
            MAX_NEW_TOKENS,
            call_format.stop_ids,
            guess,
        ): key
        for key, (text, sample) in prompts.items()
        if key not in done
        for guess in [list(sample.output.token_ids or ()) * sample.judgement.called]
    }
    if jobs:
        keep_freed_memory()
        engine = engine_factory(load_for_decoding(source, "float32", "cpu"), may_fuse=True)
        endings = decode(jobs, engine(64, 2**16), Grammars(call_format, source.vocab_size))
        for job, traces in tqdm(endings, total=len(jobs), smoothing=0):
            store.add(jobs[job], done.setdefault(jobs[job], traces))
    return {key: call_format.text(list(done[key].free.token_ids)) for key in prompts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument(
        "--prompts_of",
        nargs="*",
        metavar="WORD",
        default=[""],
        help="decode only the files whose names end so",
    )
    flags, harness = parser.parse_args(), Harness()
    rows: Rows = []
    for each in read_run(flags.run):
        base = each.results.models[0]
        path = Path(each.data.source)
        records, answers = {r["id"]: r for _, r in read_records(path)}, read_ground_truth(path)
        own = {sample.example.id: sample for sample in each.cells[CellName(base.name, FREE)]}
        texts = [{key: sample.output.output for key, sample in own.items()}]
        if path.stem.endswith(tuple(flags.prompts_of)):
            prompts = {key: (harness.prompt(records[key]), sample) for key, sample in own.items()}
            texts.append(decoded(base.base, prompts, TraceFile(flags.run / "bfcl-prompt.jsonl")))
        right = [sum(sample.judgement.accurate for sample in own.values())]
        right += [
            sum(harness.is_right(records[k], answers.get(k), t) for k, t in cell.items())
            for cell in texts
        ]
        shares = [f"{100 * count / len(own):.1f}" for count in right]
        rows.append([each.data.name, str(len(own)), *shares, *["-"] * (3 - len(shares))])
    print(
        markdown_table(Table(["Accurate %", "n", "Ours", "BFCL's parser", "And its prompt"], rows))
    )


if __name__ == "__main__":
    main()
