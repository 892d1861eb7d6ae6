from threading import Thread

import pytest

from feasible_mass.core.call_rules import CallRules
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.explore.explorer import Explorer
from feasible_mass.explore.server import Server


@pytest.fixture(scope="module")
def loaded(tiny_folder, adapter):
    sources = {"base": find_model(str(tiny_folder)), "lora": find_model(str(adapter))}
    found = {name: load_for_decoding(s, "float32", "cpu") for name, s in sources.items()}
    return found, load_call_format(sources["lora"])


@pytest.fixture(scope="module")
def server(loaded):
    with Server(0) as server:
        found, call_format = loaded
        formats = dict.fromkeys(found, call_format)
        server.offer(Explorer(found, formats, CallRules("required", False)), list(found), [])
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()
