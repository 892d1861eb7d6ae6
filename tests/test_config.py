"""Every command reads its config in one way, with no need of TRL."""

import pytest

from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import InputError


def read(tmp_path, line):
    key = line.partition(":")[0]
    (path := tmp_path / "c.yaml").write_text(line)
    return getattr(read_config(str(path)), key)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("hub_revision: 2026-01-01", "2026-01-01"),
        ("hub_revision: 2", "2"),
        ("hub_private_repo: false", False),
        ("tools: []", None),
        ("tools: false", None),
        ("free_text_arguments: ''", []),
        ("free_text_arguments: title", ["title"]),
        ("replace_tools: ''", False),
        ("nearness: 0", 0),
        ("max_value_tax: 0", 0),
    ],
)
def test_yaml_as_people_type_it(tmp_path, line, value):
    assert read(tmp_path, line) == value


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("dev_size: no", "not a switch"),
        ("max_length: true", "not a switch"),
        ("scope_encoder: off", "in quotes"),
        ("data_credit:\n- Seal-Tools: Apache-2.0", "in quotes"),
        ("dev_size: few", "whole number"),
    ],
)
def test_a_value_of_another_type_gets_a_remedy(tmp_path, line, remedy):
    with pytest.raises(InputError, match=rf"c\.yaml: .*{remedy}"):
        read(tmp_path, line)


def test_a_misspelled_key_is_refused_and_trls_keys_are_not(tmp_path):
    from trl import ModelConfig, SFTConfig

    (path := tmp_path / "c.yaml").write_text("catalogues: {city: a.csv}")
    with pytest.raises(InputError, match=r"c\.yaml: unknown key .*Did you mean `catalogs`"):
        read_config(str(path))
    keys = {*ModelConfig.__dataclass_fields__, *SFTConfig.__dataclass_fields__}
    path.write_text("".join(f"{key}: null\n" for key in keys))
    assert "lora_alpha" in read_config(str(path)).trl_only


def test_a_stored_short_prompt_becomes_the_tool_prompt(tmp_path):
    (path := tmp_path / "c.yaml").write_text("short_prompt: true")
    assert read_config(str(path)).tool_prompt == "short"
    assert read_config(str(path), {"tool_prompt": "none"}).tool_prompt == "none"
    path.write_text("short_prompt: true\ntool_prompt: none")
    with pytest.raises(InputError, match="Keep one"):
        read_config(str(path))


def test_empty_catalogues_leave_an_adapters_own_in_place(tmp_path):
    (path := tmp_path / "c.yaml").write_text("catalogs: {}\ncopy_arguments: []\nbeams: 2")
    assert read_config(str(path)).given(["catalogs", "copy_arguments", "beams"]) == {"beams": 2}
