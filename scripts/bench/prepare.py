"""Time and peak memory of `prepare` on a large log in OpenAI's form."""

import json
from itertools import cycle, islice
from pathlib import Path

from bench import ROOT
from bench.measure import Timed, run_in_turns
from feasible_mass.core.files import write_records
from feasible_mass.core.records import Example, Json
from feasible_mass.data.synthetic import generate

TOOLS = 25


def report_prepare(rows: int, scratch: Path) -> None:
    corpus = generate("train")
    by_name = {tool["function"]["name"]: tool for example in corpus for tool in example.tools}
    tools = dict(islice(by_name.items(), TOOLS))
    examples = [each for each in corpus if all(call.name in tools for call in each.calls)]
    write_records(tools_file := scratch / "tools.json", tools.values())
    offers = {
        f"{TOOLS} tools from --tools": lambda _: None,
        "1 to 4 tools in each row": lambda example: example.tools,
        f"{TOOLS} tools in each row": lambda _: list(tools.values()),
    }
    print(f"prepare: {rows} rows, with a split")
    for name, offer in offers.items():
        log, numbered = scratch / "log.jsonl", zip(cycle(examples), range(rows))
        write_records(log, (_row(each, n) | {"tools": offer(each)} for each, n in numbered))
        argv = (ROOT / "data" / "prepare.py", log, "--tools", tools_file, "--overwrite")
        outputs = ("--out", scratch / "train.jsonl", "--test_out", scratch / "test.jsonl")
        run_in_turns(run := Timed(*argv, *outputs, log=scratch / "prepare.log"))
        size = log.stat().st_size >> 20
        print(f"  {name}, {size} MiB: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB")


def _row(example: Example, number: int) -> Json:
    functions = [{"name": c.name, "arguments": json.dumps(c.arguments)} for c in example.calls]
    calls = [{"id": f"c{at}", "type": "function", "function": f} for at, f in enumerate(functions)]
    asked = {"role": "user", "content": f"{example.messages[0]['content']} ({number})"}
    return {
        "messages": [asked, {"role": "assistant", "content": example.text, "tool_calls": calls}]
    }
