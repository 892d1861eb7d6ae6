import gc
import os
from pathlib import Path
from threading import Thread

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings

from feasible_mass.cli import main
from tests.builders import OSLO, SYNTHETIC, record, write_lines
from tests.serving.hub_stand_in import TOKEN, Hub

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is imported, which TRL does

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


_BESIDE_THE_CHECKOUT = Path(__file__).parents[2] / "shared" / "data"
PUBLIC_DATA = Path(os.environ.get("FEASIBLE_MASS_PUBLIC_DATA", _BESIDE_THE_CHECKOUT))


_WITH_TWO_LANES = ("engine", "test_packs.py", "test_trainer.py", "test_fast_specialist.py")
_THREADS = torch.get_num_threads()


@pytest.fixture(scope="module", autouse=True)
def _quickly(request):
    """A tiny model loses time to a second thread, and the product's full garbage collections would
    walk all the libraries' objects."""
    torch.set_num_threads(_THREADS if {*request.path.parts} & {*_WITH_TWO_LANES} else 1)
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports leaks at the exit


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are absent: set FEASIBLE_MASS_PUBLIC_DATA")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def bfcl_folder():
    if (PUBLIC_DATA / "bfcl").is_dir():
        return PUBLIC_DATA / "bfcl"
    package = pytest.importorskip("bfcl_eval", reason="BFCL's files are absent")
    return Path(package.__file__).parent / "data"


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*argv):
        code = main([str(argument) for argument in argv])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and gives its message."""

    def refused(*argv):
        assert main([str(argument) for argument in argv]) == 2
        return capsys.readouterr().err.partition("error: ")[2]

    return refused


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests.tiny import save_tiny

    return save_tiny("smollm2", tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def sharp_folder(tmp_path_factory):
    from tests.tiny import save_tiny

    return save_tiny("smollm2", tmp_path_factory.mktemp("sharp"), sharpness=3)


@pytest.fixture(scope="session")
def adapter(tiny_folder, tmp_path_factory):
    """A tiny model that has learned one call by heart, and its checkpoints. Never change it."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_lines(folder / "secret-log.jsonl", [record("dev-easy-1", OSLO)])
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--output_dir", folder / "adapter"]
    flags += ["--dataset_name", data, "--max_length", 4096, "--use_cpu", "true", "--max_steps", 80]
    flags += ["--learning_rate", 0.02, "--save_steps", 40, "--logging_steps", 40]
    assert main(["train", *map(str, flags)]) == 0
    return folder / "adapter"


@pytest.fixture
def on_adapter(tiny_folder, adapter):
    """The flags that make `base` and `lora` the tiny model and its adapter."""
    return [
        *SYNTHETIC,
        "--model_name_or_path",
        tiny_folder,
        "--output_dir",
        adapter,
        "--use_cpu",
        "true",
    ]


@pytest.fixture(scope="module")
def browser():
    from tests.browser import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
        monkeypatch.delenv(name)
    with Hub() as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": TOKEN}
        for name, value in (
            settings | {"HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        ).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()
