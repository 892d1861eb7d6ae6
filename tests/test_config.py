"""A config as the commands read it that do not load TRL."""

import pytest

from feasible_mass.core.config_file import read_some_keys
from feasible_mass.core.errors import InputError


def read(tmp_path, line):
    key = line.partition(":")[0]
    (path := tmp_path / "c.yaml").write_text(line)
    return getattr(read_some_keys(str(path), [key], {}), key)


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
    ],
)
def test_yaml_as_people_type_it(tmp_path, line, value):
    assert read(tmp_path, line) == value


@pytest.mark.parametrize(
    ("line", "remedy"),
    [("data_credit:\n- Seal-Tools: Apache-2.0", "in quotes"), ("dev_size: few", "whole number")],
)
def test_a_value_of_another_type_gets_a_remedy(tmp_path, line, remedy):
    with pytest.raises(InputError, match=rf"c\.yaml: .*{remedy}"):
        read(tmp_path, line)
