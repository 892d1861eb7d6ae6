from threading import Thread

import pytest

from feasible_mass.decode import models
from feasible_mass.explore.explorer import Explorer
from feasible_mass.explore.server import Server
from feasible_mass.records import CallRules


@pytest.fixture(scope="module")
def loaded(tiny_folder, adapter):
    sources = {"base": models.find_model(str(tiny_folder)), "lora": models.find_model(str(adapter))}
    found = {name: models.load_for_decoding(s, "float32", "cpu") for name, s in sources.items()}
    return found, models.load_call_format(sources["lora"])


@pytest.fixture(scope="module")
def server(loaded):
    with Server(0) as server:
        found, call_format = loaded
        formats = dict.fromkeys(found, call_format)
        server.offer(Explorer(found, formats, CallRules("required", False)), list(found), [])
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()
