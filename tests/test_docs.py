"""The manual's links and config reference are current, and its examples of extensions work."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import OSLO, WEATHER, read_lines, write_lines

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_has_its_file_and_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}


def test_the_config_reference_is_current():
    script = runpy.run_path(ROOT / "scripts" / "config_reference.py")
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "Run `python scripts/config_reference.py`."


def test_a_reader_a_syntax_and_a_strategy_are_added_as_contributing_says(tiny_folder, tmp_path):
    package = shutil.copytree(ROOT / "feasible_mass", tmp_path / "feasible_mass")
    recipes = re.findall(
        r"Write it in `(.+?)`, and add `(.+?)` to\s`(\w+)`(?: in `(.+?)`)?.*?```python\n(.*?)```",
        (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"),
        re.DOTALL,
    )
    for file, entry, name, registry, code in recipes:
        listing = package / (registry or file)
        before, line, after = re.split(rf"(?m)^({name}\b.*?= .)", listing.read_text())
        listing.write_text(f"{before}{'' if registry else code}\n{line}{entry}, {after}")
        if registry:
            (package / file).write_text((package / file).read_text() + code)
    row = {"ticket_text": "Oslo?", "actions": [vars(OSLO)], "tools": [WEATHER]}
    write_lines(tmp_path / "d.jsonl", [row])
    (tmp_path / "c.yaml").write_text(
        f"{{model_name_or_path: {tiny_folder}, output_dir: a, dataset_name: d.jsonl, use_cpu: true,"
        "eval_data: d.jsonl, tool_prompt: short, call_syntax: tagged, max_steps: 1}"
    )
    program = """
from feasible_mass.cli import main
assert main("train --config c.yaml".split()) == 0
assert main("compare lora --config c.yaml --decoding fallback --out o".split()) == 0
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    (sample,) = read_lines(tmp_path / "o" / "samples.jsonl")
    assert sample["output"].startswith("<call>") and len(sample["earlier_outputs"]) == 1
