"""`serve`, from its models' names to a server that listens."""

import gc
import os
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from feasible_mass.config.settings import Config
from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Json
from feasible_mass.evaluate.model_names import find_models
from feasible_mass.models import hardware
from feasible_mass.models.endpoint import OWN_KEY
from feasible_mass.serving.exchange import Limits
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.served_model import ServedModel
from feasible_mass.serving.server import app_of, bound_socket, run_until_stopped, server_of
from feasible_mass.serving.service import Service


@dataclass(frozen=True)
class ServeOptions:
    host: str
    port: int
    limits: Limits
    fallback: str | None
    min_confidence: float | None
    log: Path | None


def served_models(
    names: list[str], config: Config, keys: Json, command_line: list[str]
) -> dict[str, ServedModel]:
    """Return the models, not yet loaded. One that was not trained here may also reply."""
    return {
        name: ServedModel(source, ({} if source.shipped_rules else {"tool_choice": "auto"}) | keys)
        for name, source in find_models(names, config, command_line).items()
    }


def serve(models: dict[str, ServedModel], options: ServeOptions) -> None:
    """All that can fail without weights fails before a model loads."""
    key, limits, fallback = os.environ.get(OWN_KEY, "").strip(), options.limits, None
    if options.fallback:
        fallback = Fallback.of(options.fallback, options.min_confidence, models, limits.max_seconds)
    elif options.min_confidence is not None:
        raise InputError("--min_confidence has no model to pass requests on to. Pass --fallback.")
    with bound_socket(options.host, options.port) as bound:
        if options.log:
            _open_log(options.log)
        for name, model in models.items():
            _describe(name, model.load(), fallback)
        hardware.keep_freed_memory()
        host, port = bound.getsockname()[:2]
        if not (key or ip_address(host).is_loopback):
            notice(
                f"Anyone who reaches {host} can use this server. To ask for a key, set {OWN_KEY}."
            )
        server = server_of(app_of(Service(models, fallback, options.log), limits, key), limits)
        gc.freeze()  # or a full collection stalls every request while it walks the libraries
        print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}/v1", flush=True)
        try:
            run_until_stopped(server, bound)
        finally:
            gc.unfreeze()


def _open_log(path: Path) -> None:
    if path.is_dir() or path.suffix.lower() in (".gz", ".parquet", ".arrow", ".csv"):
        raise InputError(f"--log is {path}, but a log is plain JSON Lines. Name a .jsonl file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):  # an earlier server was killed in mid-line
            file.write(b"\n")


def _describe(name: str, model: ServedModel, fallback: Fallback | None) -> None:
    sentences = [f"{name}: {strict_json.dumps(model.settings)}."]
    if model.rules.tool_choice == "required":
        sentences.append("It replies in words only to a request that sets `tool_choice`.")
    if not model.calibration:
        sentences.append("Its confidence is not calibrated: run `compare` with --dev_data.")
    if fallback:
        threshold = fallback.thresholds[name]
        sentences.append(f"Below a confidence of {threshold:.3f}, {fallback.endpoint} answers.")
    notice(" ".join(sentences))
