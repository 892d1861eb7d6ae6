"""Input that would take unbounded work, or that one model cannot take."""

import json
import shutil

import pytest

from feasible_mass.core.records import Call
from tests.builders import OSLO, read_lines, record, tool, write_lines
from tests.training.helpers import training_flags


@pytest.mark.parametrize("nest", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_aliases_that_multiply_are_refused(tmp_path, refused, nest):
    lines = [f"  - &a{n + 1} {nest.format(f'*a{n}')}" for n in range(30)]
    (tmp_path / "c.yaml").write_text("\n".join(["data_credit:", "  - &a0 {a: 1}", *lines]))
    assert "past the limit" in refused("check", "--config", tmp_path / "c.yaml")


def test_rows_that_a_template_or_the_tokenizer_cannot_take_stop_nothing(tiny_folder, tmp_path, run):
    template = shutil.copytree(tiny_folder, tmp_path / "model") / "chat_template.jinja"
    picky = (
        "{%- if messages[-1]['content'] == 'Boo' %}{{ raise_exception('no ghosts') }}{% endif %}"
    )
    template.write_text(picky + template.read_text())
    flags = training_flags(template.parent, tmp_path, 1)
    rows = [record(name, OSLO) for name in ("sound", "refused", "huge")]
    rows[1]["messages"][0]["content"], rows[2]["messages"][0]["content"] = "Boo", "ab " * 2**19
    data = write_lines(tmp_path / "data.jsonl", rows)
    checked = run("check", *flags).out
    compared = run(
        "compare", "base", *flags, "--data", data, "--max_new_tokens", 2, "--out", tmp_path / "out"
    ).err
    for told in (checked, compared):
        assert (
            "data.jsonl:2: the model's chat template refuses this conversation (no ghosts)" in told
        )
        assert "data.jsonl:3: its 15" in told
    assert {sample["id"] for sample in read_lines(tmp_path / "out" / "samples.jsonl")} == {"sound"}
    (summary,) = json.loads((tmp_path / "out" / "results.json").read_bytes())["data"]
    assert [each["id"] for each in summary["skipped"]] == ["refused", "huge"]


@pytest.mark.parametrize("has_references", [True, False])
def test_a_page_holds_shared_tools_once(tmp_path, run, has_references):
    values = [f"{n * 2654435761 % 2**32:x}" for n in range(5000)]
    tools = [tool("pick", {"x": {"enum": values}}), *(tool(f"tool_{v}", {}) for v in values[:200])]
    given = ["--tools", write_lines(tmp_path / "tools.json", tools), "--replace_tools"]
    sizes = []
    for count in (10, 110):
        rows = [record(str(n), Call("pick", {"x": "0"})) for n in range(count)]
        rows = [row | {"messages": row["messages"][: 1 + has_references]} for row in rows]
        lines = [
            {"id": n, "calls": [{"name": "pick", "arguments": {"x": n}}]} for n in range(count)
        ]
        files = [
            "--data",
            write_lines(tmp_path / "d.jsonl", rows),
            "--predictions",
            write_lines(tmp_path / "p.jsonl", lines),
        ]
        run("score", *files, *given, "--out", tmp_path / str(count))
        sizes.append((tmp_path / str(count) / "report.html").stat().st_size)
    assert sizes[1] - sizes[0] < 100 * 500
