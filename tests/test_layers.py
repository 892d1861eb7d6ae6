import ast
import subprocess
import sys
from pathlib import Path

import feasible_mass
from tests.builders import OSLO, record, write_lines

LAYERS = [
    *(
        "processes",
        "errors",
        "records",
        "strict_json",
        "identity_cache",
        "config",
        "schemas",
        "data",
        "formats",
        "scoring",
        "report",
    ),
    *("mass", "decode", "calling", "explore", "study", "training", "shipping", "commands"),
]


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones():
    package = Path(feasible_mass.__file__).parent
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        if layer.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").split(".")
                    if name[0] == "feasible_mass":
                        assert LAYERS.index(name[1]) <= LAYERS.index(layer), path


def test_commands_that_need_no_model_never_import_torch(tmp_path):
    write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    write_lines(tmp_path / "p.jsonl", [{"id": "a", "output": ""}])
    program = """
import sys
from feasible_mass.commands import main
assert main("prepare d.jsonl --out e.jsonl".split()) == 0
assert main("score --data e.jsonl --predictions p.jsonl --out out".split()) == 0
assert not {"torch", "transformers", "xgrammar"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
