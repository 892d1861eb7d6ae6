from dataclasses import fields

import pytest

from feasible_mass.core.errors import InputError
from tests.builders import recipe_of

BASE = "model_name_or_path: m\noutput_dir: o\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *flags, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes((BASE + text).encode(encoding))
        return recipe_of(tmp_path / "c.yaml", *flags)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_as_people_type_them(read, encoding):
    text = (
        "learning_rate: 1e-3\r\nsave_strategy: no\r\nmax_length: null\r\ndataset_name: é.json\r\n"
    )
    recipe = read(text, encoding=encoding)
    values = recipe.trl_values | dict(recipe.config)
    assert (values["learning_rate"], values["save_strategy"]) == (0.001, "no")
    assert (values["max_length"], values["dataset_name"]) == (None, ["é.json"])


def test_a_bare_flag_turns_its_switch_on(read):
    values = read("", "--fsdp", "--use_rslora", "--use_cpu").trl_values
    assert (values["fsdp"], values["use_rslora"], values["use_cpu"]) == (True, True, True)


def test_every_switch_of_trls_takes_true_and_false(read):
    from trl import ModelConfig, SFTConfig

    from feasible_mass.training.recipe import _FIXED_KEYS

    every = (*fields(ModelConfig), *fields(SFTConfig))
    keys = {each.name for each in every if each.type in (bool, bool | None)} - {*_FIXED_KEYS}
    assert {"bf16", "use_dora"} <= keys
    for value in (True, False):
        values = read("".join(f"{key}: {value}\n" for key in keys)).trl_values
        assert {key: values[key] for key in keys} == dict.fromkeys(keys, value)


def test_a_flag_overrides_the_file(read):
    recipe = read(
        "lora_r: 8\nparallel_tool_calls: true\n", "--lora_r=4", "--parallel_tool_calls", "false"
    )
    assert (recipe.trl_values["lora_r"], recipe.config.parallel_tool_calls) == (4, False)


@pytest.mark.parametrize(
    "name",
    [
        "toolcall",
        "synthetic",
        "snips",
        "public",
        "gsm8k",
        "smollm2-135m",
        "smollm2-360m",
        "qwen3-0.6b",
        "qwen3-4b-qlora",
    ],
)
def test_the_shipped_configs_are_found_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert recipe_of(f"configs/{name}.yaml").config.output_dir == f"runs/{name}"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("max_step: 3", [], "c.yaml: unknown key `max_step`. Did you mean `max_steps`"),
        ("", ["--lora_rank", "3"], "unknown key `lora_rank`"),
        ("lora_r: 1.5", [], "c.yaml: `lora_r` is 1.5. Give a whole number"),
        ("lora_alpha: 1.5", [], "c.yaml: `lora_alpha` is 1.5. Give a whole number"),
        ("lora_alpha: [1, 2]", [], "takes one value"),
        ("", ["--run_name"], "`run_name` is not a switch"),
        ("", ["--optim", "fast"], "`optim` is fast. Give one of"),
        ("lora_r: [1, 2]", [], "takes one value"),
        ("lora_r: 0", [], "above 0"),
        ("lora_r: 1\nlora_r: 2", [], "c.yaml:4: `lora_r` is set twice"),
        ("tool_choice: none", [], "tool_choice"),
        ("packing: true", [], "`packing` .*not supported"),
        ("seed:\xa01\nlora_r: 2", [], "no-break spaces"),
        ("a: b: c", [], "c.yaml:3: not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", [], "not valid YAML"),
    ],
)
def test_a_mistake_is_named(read, text, flags, message):
    with pytest.raises(InputError, match=message):
        read(text, *flags)
