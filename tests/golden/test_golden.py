"""Pins every command's flags, and the default run's files.

After a change that is meant, such as a new flag, write the files again with UPDATE_GOLDEN=1.
"""

import json
import os
import re
from hashlib import sha256
from pathlib import Path

import pytest
import yaml

from feasible_mass.cli import main
from feasible_mass.core.config import OwnKeys
from tests.builders import read_lines, recipe_of

HERE = Path(__file__).parent
OWN_KEYS = {
    **{"dataset_name": ["a", "b"], "eval_data": ["a"], "dev_data": ["a"], "dev_size": 3},
    **{"data_credit": ["a"], "tools": "a", "replace_tools": True, "tool_prompt": "short"},
    **{"call_syntax": "llama", "choice_weight": 0.5, "call_weight": 2.0, "mass_weight": 2.0},
    **{"label_free": True, "free_text_arguments": ["a"], "caseless_arguments": ["a", "b"]},
    **{"tool_choice": "auto", "parallel_tool_calls": False, "max_new_tokens": 3},
    **{"decode_batch_size": 3, "decode_batch_tokens": 3, "key_order": "any"},
    **{"tool_tokens": False, "swap_values": True, "columns": {"prompt": "a", "calls": "b.c"}},
    **{"kl_weight": 0.5, "unserved_ratio": 0.1, "withheld_reply": "No", "scope_encoder": "none"},
    **{"no_call_tools": ["a"], "thinking": True, "max_thought_tokens": 3},
    **{
        "copy_arguments": ["a"],
        "beams": 2,
        "nearness": 3.0,
        "max_value_tax": 1.5,
        "max_span_tax": "auto",
    },
}


def golden(name, found):
    path = HERE / f"{name}.json"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return json.loads(path.read_bytes())


def digest(value):
    return sha256(json.dumps(value, ensure_ascii=False).encode()).hexdigest()


def assert_close(found, expected, where=""):
    """Floats differ a little between processors."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_close(found[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_close(*pair, f"{where}/{at}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=2e-3), where
    else:
        assert (found, type(found)) == (expected, type(expected)), where


def test_every_command_keeps_its_flags(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10000")
    with pytest.raises(SystemExit):
        main(["--help"])
    found = {}
    for command in re.search(r"\{(.+?)\}", capsys.readouterr().out)[1].split(","):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        about = capsys.readouterr().out.partition("\n")[2]
        # What follows a flag says whether it takes no value, one, or several.
        spellings = re.findall(
            r"(?:^  |, )(--[\w-]+)( [A-Z{\[](?:\S*[^\s,])?)?( \[\S+ \.\.\.\])?", about, re.M
        )
        found[command] = {flag: bool(one) + bool(more) for flag, one, more in spellings}
    assert found == golden("flags", found)


@pytest.mark.parametrize("as_flags", [False, True])
def test_every_config_key_is_read_from_a_file_and_as_a_flag(as_flags, tmp_path):
    required, flags = {"model_name_or_path": "m", "output_dir": "o"}, []
    (config := tmp_path / "c.yaml").write_text(yaml.dump(required | ({} if as_flags else OWN_KEYS)))
    for key, value in OWN_KEYS.items() if as_flags else ():
        words = [*map("=".join, value.items())] if isinstance(value, dict) else value
        flags += [f"--{key}", *map(str, words if isinstance(words, list) else [words])]
    assert OwnKeys.model_fields.keys() - OWN_KEYS.keys() == {"catalogs", "self_distillation"}
    always = {"use_peft": True, "lora_target_modules": ["all-linear"]}
    assert recipe_of(config, *flags).chosen == required | OWN_KEYS | always


def test_a_flag_with_hyphens_is_told_its_spelling(refused):
    assert "Write --no-reuse as --no_reuse" in refused("compare", "base", "--no-reuse")


def test_the_default_run_stores_the_same_files(tiny_folder, tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--model_name_or_path", tiny_folder, "--use_cpu", "true", "--max_steps", 2]
    flags += ["--dev_size", 0]  # a random model takes long over the calibration's requests
    run("train", *flags)
    run("compare", "base", "lora", *flags, "--limit", 2, "--max_new_tokens", 3, "--out", "out")
    run("export", "--out", "export")

    def stored(name, parse=json.loads):
        text = Path(name).read_text(encoding="utf-8")
        return parse(text.replace(str(tiny_folder), "BASE").replace(str(tmp_path), "HOME"))

    results, manifest = stored("out/results.json"), stored("export/export.json")
    results |= {"created": "", "versions": list(results["versions"])}
    for each in (*results["models"], manifest):
        each["adapter_sha256"] = bool(each["adapter_sha256"])
    settings, samples = (
        stored("runs/toolcall/call_format.json"),
        read_lines(Path("out/samples.jsonl")),
    )
    settings["learned_tools"] = digest(settings["learned_tools"])
    for sample in samples:
        sample |= {key: digest(sample[key]) for key in ("prompt_ids", "reference_ids")}
        sample |= {
            k: len(v or ()) for k, v in sample.items() if k.startswith(("top_", "reference_l"))
        }
    names = (re.sub("[0-9a-f]{64}", "HASH", path.as_posix()) for path in Path().rglob("*.*"))
    found = {
        "files": " ".join(sorted(names)),
        "resolved_config.yaml": stored("runs/toolcall/resolved_config.yaml", yaml.safe_load),
        "call_format.json": settings,
        "export.json": manifest,
        "export/call_format.json": stored("export/call_format.json") | {"learned_tools": ""},
        "export/grammar.json": digest(stored("export/grammar.json")),
        "examples": stored("out/examples/synthetic-assistant-test.jsonl", digest),
        "results.json": results,
        "samples.jsonl": samples,
    }
    assert_close(found, golden("default_run", found))
