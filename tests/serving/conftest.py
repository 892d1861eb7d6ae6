import pytest

from feasible_mass.cli import main
from feasible_mass.data.messages import assistant_turn
from tests.builders import OSLO, SYNTHETIC, write_lines
from tests.serving.running import serving
from tests.serving.weather_agent import ANSWER, ASKED, BOTH, TOKYO, WEATHER, loaded


@pytest.fixture(scope="session")
def agent(sharp_folder, tmp_path_factory):
    """An adapter that has learned a call, a reply to its result, and two calls at once."""
    folder = tmp_path_factory.mktemp("agent")
    after = [
        assistant_turn([OSLO]),
        {"role": "tool", "content": "Rain"},
        assistant_turn([], ANSWER),
    ]
    talks = [ASKED + after, [*BOTH, assistant_turn([OSLO, TOKYO])]]
    data = write_lines(folder / "d.jsonl", [{"messages": m, "tools": [WEATHER]} for m in talks])
    flags = [*SYNTHETIC, "--model_name_or_path", sharp_folder, "--output_dir", folder / "adapter"]
    flags += ["--dataset_name", data, "--tool_prompt", "none", "--tool_choice", "auto"]
    flags += ["--use_cpu", "true", "--max_steps", 200, "--learning_rate", 0.01]
    flags += ["--parallel_tool_calls", "true", "--logging_steps", 200]
    assert main(["train", *map(str, flags)]) == 0
    return folder / "adapter"


@pytest.fixture(scope="module")
def models(agent):
    return loaded(agent)


@pytest.fixture(scope="module")
def url(models):
    with serving(models) as url:
        yield url
