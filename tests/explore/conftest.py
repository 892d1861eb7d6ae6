from threading import Thread
from types import SimpleNamespace

import pytest

from feasible_mass.core.call_rules import CallRules
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.explore.explorer import Explorer
from feasible_mass.explore.server import LIMITS, explorer_app
from feasible_mass.serving.server import bound_socket, server_of


@pytest.fixture(scope="module")
def loaded(tiny_folder, adapter):
    sources = {"base": find_model(str(tiny_folder)), "lora": find_model(str(adapter))}
    found = {name: load_for_decoding(s, "float32", "cpu") for name, s in sources.items()}
    return found, load_call_format(sources["lora"])


@pytest.fixture(scope="module")
def server(loaded):
    found, call_format = loaded
    rules = CallRules("required", False)
    explorers = {name: Explorer(name, model, call_format, rules) for name, model in found.items()}
    server = server_of(explorer_app(explorers, []), LIMITS)
    with bound_socket("127.0.0.1", 0) as bound:
        port = bound.getsockname()[1]
        (thread := Thread(target=server.run, args=([bound],))).start()
        yield SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}/")
        server.should_exit = True
        thread.join()
