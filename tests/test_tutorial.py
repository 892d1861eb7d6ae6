"""Run the tutorial's own files, commands and client, with a tiny model in place of the real one."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jsonschema

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@contextmanager
def started(*argv):
    command = [sys.executable, "-m", "feasible_mass", *argv]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_tutorial_ends_with_a_served_call(sharp_folder, tmp_path, monkeypatch, run, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in zip(
        re.findall(r"Save this as `(.+?)`", PAGE), blocks("(?:json|csv)"), strict=True
    ):
        Path(name).write_text(text)
    commands = [shlex.split(line) for block in blocks("sh") for line in block.splitlines()]
    assert {command[0] for command in commands} == {"feasible-mass"}
    draft, train, serve, compare, review = (command[1:] for command in commands)
    (client,) = blocks("python")

    tiny = ["--model_name_or_path", sharp_folder, "--use_cpu", "true"]
    run(*draft, "--per_tool", 40)
    short = ["--max_steps", 80, "--gradient_accumulation_steps", 4, "--learning_rate", 0.01]
    assert (
        "marked dev, and set the thresholds"
        in run(*train, *tiny, *short, "--scope_encoder", "none").err
    )
    # So small a model is unsure of every call. Under `required`, doubt does not withhold one.
    one_call = ["--tool_choice", "required", "--parallel_tool_calls", "false"]
    with started(*serve, *one_call, "--use_cpu", "true", "--port", "0") as server:
        run(*compare, *tiny, "--max_new_tokens", 4, "--limit", 4)  # while the server loads
        url = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stdout.readline())[0]
        variables = {}
        exec(client.replace("http://127.0.0.1:8000/v1", url), variables)

    (call,) = variables["message"].tool_calls
    assert call.id in capsys.readouterr().out
    tools = json.loads(Path("tools.json").read_text())
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    jsonschema.validate(json.loads(call.function.arguments), schemas[call.function.name])

    run(*review)
    assert f'"Set a timer for 12 minutes.","{call.function.name}"' in Path("review.csv").read_text()
    settings = json.loads(Path("runs/mine/calibration.json").read_text())["settings"]
    assert settings["copy_arguments"][0] == "get_weather.city"
    assert len(json.loads(Path("runs/mine/call_format.json").read_text())["learned_tools"]) == 3
    cells = json.loads(Path("runs/table/results.json").read_text())["cells"]
    assert {(cell["model"], cell["decoding"]) for cell in cells} == {
        ("runs/mine", "free"),
        ("runs/mine", "constrained"),
        ("runs/mine", "served"),
    }
    assert Path("runs/table/report.html").is_file()
