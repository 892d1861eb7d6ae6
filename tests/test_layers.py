import os
import subprocess
import sys
from pathlib import Path

from tests.builders import OSLO, record, write_lines


def test_the_layers_of_pyproject_hold():
    lint = [sys.executable, Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(lint, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "3 kept, 0 broken" in done.stdout, done.stdout + done.stderr


def test_commands_that_need_no_model_never_import_torch(tmp_path):
    write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    write_lines(tmp_path / "p.jsonl", [{"id": "a", "output": ""}])
    program = """
import sys
from feasible_mass.cli import main
assert main("prepare d.jsonl --out e.jsonl".split()) == 0
assert main("score --data e.jsonl --predictions p.jsonl --out out".split()) == 0
assert not {"torch", "transformers", "xgrammar"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_command_keeps_amx_off_unless_the_user_has_chosen(monkeypatch, refused):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    refused("report")
    assert os.environ["ONEDNN_MAX_CPU_ISA"] == "AVX2"
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    refused("report")
    assert os.environ["ONEDNN_MAX_CPU_ISA"] == "AVX512_CORE_VNNI"
