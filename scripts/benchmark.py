"""Measure the speed figures of docs/results.md, on Linux and on CPU. Run nothing else meanwhile.

`training` sets `feasible-mass train` against TRL's stock SFTTrainer, on the same examples.
`serving` sets `feasible-mass serve` against `transformers serve` and `llama-server`, on the same
weights. With --baseline, a checkout of another commit takes part in both, as its own scripts run
it. `epoch` sets a row for each conversation against a row for each turn, and `turns` times a
conversation's tenth request against its first. The product is driven
only through its commands, its stored files and HTTP.
"""

import argparse
import io
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import numpy as np
import psutil
import yaml

Json = dict[str, Any]

MOST_ROWS = 2000  # a run draws the first few of them, but all count towards `tool_tokens: auto`
HOST = "127.0.0.1"
SERVERS = (
    "ours",
    "ours-float32",
    "transformers",
    "transformers-batching",
    "llama",
    "llama-ngram",
    "llama-q8_0",
)
# These guess tokens ahead from their earlier outputs, so they get a longer warm-up.
SPECULATING = ("ours", "ours-float32", "baseline", "llama-ngram")


def in_new_process(function: Callable[..., None], *arguments: object) -> float:
    """Call the function in a new process, and return that process's peak memory in GiB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_peak_gib, function, *arguments).result()


def _peak_gib(function: Callable[..., None], *arguments: object) -> float:
    with redirect_stdout(io.StringIO()):
        function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def command_of(checkout: Path | None) -> list[object]:
    """Return the command of the installed product, or of a checkout with its scripts' settings."""
    command: list[object] = [sys.executable, "-P", "-m", "feasible_mass"]
    if not checkout:
        return command
    exported = re.findall(r"^export (\w+=\w+)", (checkout / "scripts/setup.sh").read_text(), re.M)
    return ["env", f"PYTHONPATH={checkout}", *exported, *command]


def feasible_mass(*argv: object, checkout: Path | None = None) -> float:
    """Run a command, and return its peak memory in GiB."""
    words = list(map(str, [*command_of(checkout), *argv]))
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(process.returncode)
    return usage.ru_maxrss / 2**20


def shuffled_examples(data: str, out: Path) -> list[Json]:
    feasible_mass("prepare", data, "--out", out)
    examples = read_lines(out)
    Random(0).shuffle(examples)
    return examples


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_lines(path: Path, records: list[Json]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def measure_training(flags: argparse.Namespace, scratch: Path) -> None:
    examples = shuffled_examples(flags.training_data, scratch / "training.jsonl")
    data = write_lines(scratch / "drawn.jsonl", examples[:MOST_ROWS])
    ours, stock = scratch / "ours", scratch / "stock"
    config = yaml.safe_load(Path(flags.config).read_bytes()) | {"dev_data": [], "eval_data": []}
    (scratch / "config.yaml").write_text(yaml.safe_dump(config))
    options = ["--config", scratch / "config.yaml", "--dataset_name", data]
    options += ["--max_steps", flags.steps, "--per_device_train_batch_size", flags.batch_size]
    options += ["--gradient_accumulation_steps", 1, "--train_sampling_strategy", "sequential"]
    # af11d37 holds nothing out and mixes nothing in, and refuses these.
    newer = ["--dev_size", 0, "--unserved_ratio", 0, "--scope_encoder", "none"]
    options += ["--save_strategy", "no", "--eval_strategy", "no", "--use_cpu", "true"]
    peaks = {ours: feasible_mass("train", *options, *newer, "--output_dir", ours)}
    if flags.baseline:
        out = scratch / "baseline"
        peaks[out] = feasible_mass("train", *options, "--output_dir", out, checkout=flags.baseline)
    peaks[stock] = in_new_process(train_stock, ours, data, stock)
    print(f"Training, {flags.steps} steps of {flags.batch_size} examples:")
    for folder, peak in peaks.items():
        summary = json.loads((folder / "trainer_state.json").read_bytes())["log_history"][-1]
        rate = flags.steps * flags.batch_size / summary["train_runtime"]
        loss = summary["train_loss"]
        print(f"  {folder.name}: {rate:.2f} examples/s, {peak:.1f} GiB, loss {loss:.5f}")


def train_stock(adapter: Path, data: Path, out: Path) -> None:
    """Train SFTTrainer with the settings and the chat template that `adapter` was trained with.
    It writes calls in plain tokens, so its loss is not that of an adapter with tool tokens."""
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, HfArgumentParser, set_seed
    from trl import ModelConfig, SFTConfig, SFTTrainer, get_peft_config

    settings = yaml.safe_load((adapter / "resolved_config.yaml").read_bytes())
    settings |= {"output_dir": str(out), "dataset_kwargs": {"skip_prepare_dataset": True}}
    settings |= {"bf16": False, "activation_checkpointing": False, "disable_tqdm": True}
    model_config, arguments = (
        HfArgumentParser(kind).parse_dict(settings, allow_extra_keys=True)[0]
        for kind in (ModelConfig, SFTConfig)
    )
    tokenizer = AutoTokenizer.from_pretrained(adapter)
    stop_ids = json.loads((adapter / "call_format.json").read_bytes())["stop_token_ids"]

    def row(example: Json) -> Json:
        messages, options = example["messages"], {"tools": example["tools"], "return_dict": False}
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, **options)
        turn = tokenizer.apply_chat_template(messages, **options)[len(prompt) :]
        target = turn[: 1 + next(at for at, token in enumerate(turn) if token in stop_ids)]
        return {"input_ids": prompt + target, "labels": [-100] * len(prompt) + target}

    model = AutoModelForCausalLM.from_pretrained(model_config.model_name_or_path, dtype="float32")
    set_seed(arguments.seed)
    trainer = SFTTrainer(
        model,
        arguments,
        train_dataset=Dataset.from_list([row(example) for example in read_lines(data)]),
        processing_class=tokenizer,
        peft_config=get_peft_config(model_config),
    )
    trainer.train()
    trainer.save_state()


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    client: httpx2.Client
    model: str

    def ask(self, example: Json) -> tuple[float, Json]:
        """Return the seconds that the reply took, and the reply."""
        body = {"model": self.model, "temperature": 0, "max_tokens": 128, "tool_choice": "auto"}
        body |= {"messages": example["messages"][:-1], "tools": example["tools"]}
        start = time.perf_counter()
        response = self.client.post("/v1/chat/completions", json=body)
        if not response.is_success:
            raise SystemExit(f"error: a server answered {response.status_code}: {response.text}")
        return time.perf_counter() - start, response.json()

    def ask_all(self, examples: list[Json], clients: int) -> list[tuple[float, Json]]:
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(self.ask, examples))


@contextmanager
def running(command: list[object], model: str, log: Path) -> Iterator[Server]:
    """Start a server on a free loopback port. It must take --host and --port, and have /health."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    argv = list(map(str, [*command, "--host", HOST, "--port", port]))
    # No keep-alive, since a server may close an idle connection just as it is used again.
    headers = {"Connection": "close"}
    with (
        log.open("w") as output,
        subprocess.Popen(argv, stdout=output, stderr=output) as process,
        httpx2.Client(base_url=f"http://{HOST}:{port}", timeout=900, headers=headers) as client,
    ):
        try:
            while not is_ready(client):
                if process.poll() is not None:
                    raise SystemExit(f"error: {log.stem} stopped:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield Server(psutil.Process(process.pid), client, model)
        finally:
            process.kill()


def is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False


def server_commands(flags: argparse.Namespace, export: Path) -> dict[str, list[object]]:
    """Return each server's command. The other programs run with and without their fast options."""
    serve = ["serve", "--use_cpu", "true"]
    transformers = [sys.executable, "-m", "transformers.cli.transformers", "serve", export]
    transformers += ["--device", "cpu", "--dtype", "float32"]
    batching = ["--continuous-batching", "--cb-block-size", 32, "--cb-num-blocks", 512]
    batching += ["--cb-max-batch-tokens", 256]
    slots, threads = max(flags.clients), len(os.sched_getaffinity(0))
    llama = [flags.llama_server, "--jinja", "--threads", threads, "--kv-unified"]
    llama += ["--parallel", slots, "--ctx-size", 256 * slots]
    return {
        "ours": [*command_of(None), *serve, flags.served_model],
        "ours-float32": [*command_of(None), *serve, f"{flags.served_model}:full"],
        "baseline": [*command_of(flags.baseline), *serve, flags.baseline_model],
        "transformers": [*transformers],
        "transformers-batching": [*transformers, *batching],
        "llama": [*llama, "--model", export / "model-f32.gguf"],
        "llama-ngram": [*llama, "--model", export / "model-f32.gguf", "--spec-type", "ngram-mod"],
        "llama-q8_0": [*llama, "--model", export / "model-q8_0.gguf"],
    }


def measure_serving(flags: argparse.Namespace, scratch: Path) -> None:
    """Send every server the same requests, and none twice. The servers take turns at each load."""
    names = [*flags.servers, "baseline"] if flags.baseline else flags.servers
    if not shutil.which(flags.llama_server) and any(name.startswith("llama") for name in names):
        print(f"llama-server is left out, because {flags.llama_server} was not found.")
        names = [name for name in names if not name.startswith("llama")]
    examples = shuffled_examples(flags.served_data, scratch / "served.jsonl")
    if len(examples) < (needed := sum(flags.requests)):
        raise SystemExit(f"error: {flags.served_data} has under {needed} rows. Lower --requests.")
    warm_up = shuffled_examples(flags.warm_up_data, scratch / "warm-up.jsonl")
    export = scratch / "export"
    if any(name.startswith(("llama", "transformers")) for name in names):
        options = ["--gguf", "f32", "q8_0", "--out", export]
        feasible_mass("export", flags.served_model, *options)

    commands, predictions, unsent = server_commands(flags, export), [], iter(examples)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(running(commands[name], str(export), scratch / f"{name}.log"))
            for name in names
        }
        for name, server in servers.items():
            server.ask_all(warm_up[: 128 if name in SPECULATING else 4], clients=8)
        for clients, count in zip(flags.clients, flags.requests, strict=True):
            batch = [next(unsent) for _ in range(count)]
            print(f"Serving, {count} requests, {clients} at a time:")
            for name, server in servers.items():
                start = time.perf_counter()
                seconds, replies = zip(*server.ask_all(batch, clients), strict=True)
                rate = count / (time.perf_counter() - start)
                p50, p95 = np.percentile(seconds, (50, 95))
                gib = server.process.memory_info().rss / 2**30
                print(
                    f"  {name}: {rate:.2f} calls/s, p50 {p50:.3f} s, p95 {p95:.3f} s, {gib:.2f} GiB"
                )
                predictions += [
                    {"id": example["id"], "model": name, "response": reply}
                    for example, reply in zip(batch, replies, strict=True)
                ]
    print_right_calls(examples[:needed], predictions, scratch)


def print_right_calls(examples: list[Json], predictions: list[Json], scratch: Path) -> None:
    """Use the lenient accuracy, so that a call counts even if a server leaves it in the text."""
    options = ["--data", write_lines(scratch / "asked.jsonl", examples), "--tool_choice", "auto"]
    options += ["--predictions", write_lines(scratch / "replies.jsonl", predictions)]
    feasible_mass("score", *options, "--out", scratch / "scored")
    print(f"Right, of {len(examples)} requests:")
    for cell in json.loads((scratch / "scored" / "results.json").read_bytes())["cells"]:
        print(f"  {cell['model']}: {round(cell['lenient_accuracy'] * cell['n'])}")


def measure_epoch(flags: argparse.Namespace, scratch: Path) -> None:
    """A system message of its own keeps each turn in a row of its own, at a cost of a few tokens.
    It also keeps the turns of one step from sharing a history, as they rarely do in a large set."""
    examples = shuffled_examples(flags.dialogue_data, scratch / "dialogues.jsonl")
    groups = list(dict.fromkeys(each["group"] for each in examples))[: flags.dialogues]
    turns = [each for each in examples if each["group"] in groups]
    apart = [
        each | {"messages": [{"role": "system", "content": str(number)}, *each["messages"]]}
        for number, each in enumerate(turns)
    ]
    config = yaml.safe_load(Path(flags.dialogue_config).read_bytes())
    config |= {"dev_data": [], "eval_data": [], "dev_size": 0, "unserved_ratio": 0}
    config |= {"scope_encoder": "none", "num_train_epochs": 1, "save_strategy": "no"}
    (scratch / "config.yaml").write_text(yaml.safe_dump(config))
    print(f"An epoch of {len(groups)} conversations, with {len(turns)} turns:")
    for name, rows in (("conversation", turns), ("turn", apart)):
        options = ["--config", scratch / "config.yaml", "--output_dir", scratch / name]
        feasible_mass("train", *options, "--dataset_name", write_lines(scratch / "own.jsonl", rows))
        state = json.loads((scratch / name / "trainer_state.json").read_bytes())
        print(f"  a row for each {name}: {state['log_history'][-1]['train_runtime']:.1f} s")


def measure_turns(flags: argparse.Namespace, scratch: Path) -> None:
    """Each conversation sends ten requests, with the server's own answers as its history. Every
    call gets the result "OK", and the reply to that is not timed."""
    examples = shuffled_examples(flags.served_data, scratch / "served.jsonl")
    unsent = (each for each in examples if "tool_calls" in each["messages"][-1])
    command = [*command_of(None), "serve", "--use_cpu", "true", flags.served_model]
    seconds: list[list[float]] = [[] for _ in range(10)]
    with running(command, "any", scratch / "ours.log") as server:
        server.ask_all(shuffled_examples(flags.warm_up_data, scratch / "warm-up.jsonl")[:32], 8)
        for _ in range(flags.dialogues):
            history: list[Json] = []
            for own, example in zip(seconds, unsent, strict=False):
                history += example["messages"][:-1]
                took, reply = server.ask(example | {"messages": [*history, {}]})
                own.append(took)
                history.append(message := reply["choices"][0]["message"])
                if calls := message.get("tool_calls"):
                    history += [
                        {"role": "tool", "tool_call_id": c["id"], "content": "OK"} for c in calls
                    ]
                    _, reply = server.ask(example | {"messages": [*history, {}]})
                    history.append(
                        {
                            "role": "assistant",
                            "content": reply["choices"][0]["message"]["content"] or "",
                        }
                    )
    print(f"Seconds for each of ten requests, the median of {flags.dialogues} conversations:")
    print("  " + ", ".join(f"{np.median(own):.2f}" for own in seconds))


PARTS = {
    "training": measure_training,
    "serving": measure_serving,
    "epoch": measure_epoch,
    "turns": measure_turns,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="to run")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="a checkout to compare with")
    add = parser.add_argument_group("training").add_argument
    add("--config", default="configs/snips.yaml", help="the model and the recipe")
    add("--training_data", default="public/snips-train.jsonl", help="the examples to draw from")
    add("--steps", type=int, default=20, help="optimizer steps")
    add("--batch_size", type=int, default=16, help="stock was fastest at 16, of 4, 8 and 16")
    add = parser.add_argument_group("serving").add_argument
    add("--served_model", default="runs/snips", help="the folder of an adapter")
    add("--baseline_model", default="runs/snips-plain", help="the adapter that --baseline serves")
    add("--served_data", default="public/snips-test.jsonl", help="the requests that are timed")
    add("--warm_up_data", default="public/snips-dev.jsonl", help="requests that are sent first")
    add("--servers", nargs="+", choices=SERVERS, default=list(SERVERS), help="to compare")
    add("--llama_server", default="llama-server", help="the program's name or path")
    add("--clients", type=int, nargs="+", default=[1, 8, 32], help="at each load")
    add("--requests", type=int, nargs="+", default=[40, 64, 128], help="at each load")
    add = parser.add_argument_group("conversations").add_argument
    add("--dialogue_config", default="configs/sgd.yaml", help="the model and the recipe")
    add("--dialogue_data", default="public/sgd-train.jsonl", help="turns, each with its `group`")
    add("--dialogues", type=int, default=6, help="how many to train on, or to hold")
    flags = parser.parse_args()
    if len(flags.clients) != len(flags.requests):
        parser.error("give --requests one number for each number of --clients")

    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")  # for the other programs too
    for part in flags.parts:
        with TemporaryDirectory() as scratch:
            PARTS[part](flags, Path(scratch))


if __name__ == "__main__":
    main()
