import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(("chosen", "cap"), [("", "AVX512_CORE_VNNI"), ("AVX2", "AVX2")])
def test_the_package_keeps_amx_off_unless_the_user_has_chosen(chosen, cap, monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    if chosen:
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", chosen)
    program = "import os, feasible_mass; print(os.environ['ONEDNN_MAX_CPU_ISA'], end='')"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == cap
