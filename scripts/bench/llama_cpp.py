"""llama.cpp's server as a peer: the same weights in float32, prompt tokens and grammars."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
import xgrammar

from bench.servers import Server, running
from bench.workload import Workload
from feasible_mass.core.records import CONSTRAINED, FREE, Example, Json
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.export.gguf_file import write_gguf
from feasible_mass.grammar.grammars import structural_tag
from feasible_mass.grammar.tags import Grammar

# xgrammar's escapes that llama.cpp lacks.
_ESCAPES = {k: rf"\x{ord(v):02x}" for k, v in zip("0abefv'?-", "\0\a\b\x1b\f\v'?-", strict=True)}


def main(run: str, server: str, slots: int) -> None:
    """One example a slot: conda-forge's build is too slow to wait for them all."""
    work, weights = Workload.of(Path(run)), Path(run).with_name("model.gguf")
    context = max(len(each["prompt_ids"]) for each in work.samples.values()) + work.max_new_tokens
    for name, source in work.sources.items():
        write_gguf(load_for_decoding(source, "float32", "cpu"), work.call_format, weights)
        print(json.dumps({"stage": "convert"}))
        command, log = _command(server, weights, slots, context), weights.with_suffix(".log")
        with running(command, log) as peer, ThreadPoolExecutor(slots) as pool:
            same = pool.map(partial(_both_cells, work, name, peer), work.examples, range(slots))
            print(json.dumps({"stage": name, "same": sum(same)}))
        if "failed to parse grammar" in (said := log.read_text(errors="replace")):
            raise SystemExit(f"llama.cpp decoded without a grammar that it cannot read:\n{said}")


def _both_cells(work: Workload, model: str, peer: Server, example: Example, slot: int) -> int:
    """Return how many of the two cells equal ours. They share a slot, and so its prompt cache."""
    cells = (work.samples[model, decoding, example.id] for decoding in (FREE, CONSTRAINED))
    return sum(_complete(work, example, ours, peer, slot) == ours["output"] for ours in cells)


def _complete(work: Workload, example: Example, ours: Json, peer: Server, slot: int) -> str:
    request = {"prompt": ours["prompt_ids"], "n_predict": work.max_new_tokens, "id_slot": slot}
    if ours["decoding"] == CONSTRAINED:
        request["grammar"] = _gbnf(work.grammar(example))
    elif not work.rules.parallel_tool_calls:
        request["stop"] = [work.call_format.syntax.close_tag]
    request |= {"temperature": 0, "samplers": ["temperature"]}
    reply = peer.client.post("/completion", json=request).raise_for_status().json()
    return reply["content"] + reply["stopping_word"]


def _gbnf(grammar: Grammar) -> str:
    """Return xgrammar's EBNF as llama.cpp spells it, less its lookahead hints."""
    ebnf = str(xgrammar.Grammar.from_structural_tag(structural_tag(grammar)))
    ebnf = re.sub(r" \(=.*\)$", "", ebnf, flags=re.MULTILINE)
    ebnf = re.sub(r"\\.", lambda m: _ESCAPES.get(m[0][1], m[0]), ebnf)
    literal = r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]'
    outside = {"_": "-", ", -1}": ",}"}
    return re.sub("|".join([literal, *outside]), lambda m: outside.get(m[0], m[0]), ebnf)


def _command(server: str, weights: Path, slots: int, context: int) -> list[object]:
    options = {"model": weights, "parallel": slots}
    options |= {"ctx-size": slots * (context + 1), "threads": torch.get_num_threads()}
    options |= {"cache-type-k": "f32", "cache-type-v": "f32", "flash-attn": "off"}
    flags = [part for key, value in options.items() for part in (f"--{key}", value)]
    return [server, *flags, "--kv-unified"]  # or the slots' tokens are not batched


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
