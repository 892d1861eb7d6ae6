"""`serve`, from its models' names to a server that listens."""

import gc
import os
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Json
from feasible_mass.engine import hardware
from feasible_mass.evaluate.endpoint import OWN_KEY
from feasible_mass.evaluate.model_names import find_models
from feasible_mass.serving.exchange import Limits
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.request_log import RequestLog
from feasible_mass.serving.served_model import ServedModel
from feasible_mass.serving.server import app_of, bound_socket, run_until_stopped, server_of
from feasible_mass.serving.service import Service


@dataclass(frozen=True)
class ServeOptions:
    host: str
    port: int
    limits: Limits
    fallback: str | None
    log: Path | None
    no_api_key: bool


def served_models(
    names: list[str],
    config: Config,
    keys: Json,
    command_line: list[str],
    min_confidence: float | None = None,
) -> dict[str, ServedModel]:
    """Return the models, not yet loaded."""
    return {
        name: ServedModel(source, keys, min_confidence=min_confidence)
        for name, source in find_models(names, config, command_line).items()
    }


def serve(models: dict[str, ServedModel], options: ServeOptions) -> None:
    """All that can fail without weights fails before a model loads."""
    key, limits = os.environ.get(OWN_KEY, "").strip(), options.limits
    fallback = Fallback.named(options.fallback) if options.fallback else None
    for name, model in models.items() if fallback else ():
        if not model.source.settings.is_tuned and model.serving.min_confidence is None:
            raise InputError(
                f"{name} was not trained here, so it has no threshold. Pass --min_confidence."
            )
    with bound_socket(options.host, options.port) as bound:
        host, port = bound.getsockname()[:2]
        if not (key or options.no_api_key or ip_address(host).is_loopback):
            raise InputError(
                f"anyone who reaches {host} could use this server. Set {OWN_KEY} to a key for "
                "its clients, or pass --no_api_key."
            )
        log = RequestLog(options.log) if options.log else None
        for name, model in models.items():
            _describe(name, model.load(), fallback)
        hardware.keep_freed_memory()
        server = server_of(app_of(Service(models, fallback, log), limits, key), limits)
        gc.freeze()  # or a full collection stalls every request while it walks the libraries
        print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}/v1", flush=True)
        try:
            run_until_stopped(server, bound)
        finally:
            gc.unfreeze()


def _describe(name: str, model: ServedModel, fallback: Fallback | None) -> None:
    serving, trained = model.serving, model.source.settings
    sentences = [f"{name}: {strict_json.dumps(model.settings)}."]
    if serving.rules.tool_choice == "required":
        sentences.append("It replies in words only to a request that sets `tool_choice`.")
    if threshold := serving.guards.min_confidence:
        then = f"{fallback.endpoint} answers" if fallback else "a call is withheld"
        sentences.append(f"Below a confidence of {threshold:.3f}, {then}.")
    if trained.is_tuned and not serving.calibration:
        sentences.append("It is not calibrated, so its confidence is its own probability.")
    if trained.trained_on_results is False:
        sentences.append("It was trained on no tool's result, so after one it reports the result.")
    notice(" ".join(sentences))
