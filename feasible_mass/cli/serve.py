"""Serve models under their grammar, through OpenAI's Chat Completions and Responses APIs."""

import argparse
import gc
import os
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.cli.flags import (
    above,
    add_remote_parameters,
    add_serving_config,
    rate,
    serving_config,
)
from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, notice
from feasible_mass.evaluate.endpoint import OWN_KEY

if TYPE_CHECKING:
    from feasible_mass.serving.fallback import Fallback
    from feasible_mass.serving.served_model import ServedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="lora, base, or a folder or Hub id")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=int, default=8000, metavar="N", help="0 takes any (default: %(default)s)")
    add("--no_api_key", action="store_true", help=f"serve beyond loopback without {OWN_KEY}")
    add("--log", type=Path, metavar="FILE", help="append each exchange, as `prepare` reads it")
    add("--fallback", metavar="NAME@URL", help="answers in place of a withheld or doubtful output")
    add_remote_parameters(parser)
    about = "withhold a call with a lower confidence; 0 never does (default: the adapter's)"
    add("--min_confidence", type=rate, metavar="RATE", help=about)
    about = "larger requests get HTTP 413 (default: %(default)s)"
    add("--max_body_bytes", type=above(0), default=4 * 2**20, metavar="N", help=about)
    about = "with this many running or waiting, a request gets HTTP 429 (default: %(default)s)"
    add("--max_requests", type=above(0), default=128, metavar="N", help=about)
    about = "slower requests get HTTP 429 (default: %(default)s)"
    add("--max_seconds", type=above(0, float), default=120, metavar="N", help=about)
    add_serving_config(parser)


def run(flags: argparse.Namespace) -> None:
    """Everything that can fail without weights fails before a model loads."""
    config, keys = serving_config(flags, flags.models)
    from feasible_mass.engine import hardware
    from feasible_mass.evaluate.model_names import find_models
    from feasible_mass.serving.exchange import Limits
    from feasible_mass.serving.fallback import Fallback
    from feasible_mass.serving.served_model import ServedModel
    from feasible_mass.serving.server import app_of, bound_socket, run_until_stopped, server_of
    from feasible_mass.serving.service import RequestLog, Service

    hardware.map_large_blocks()
    models = {
        name: ServedModel(source, keys, min_confidence=flags.min_confidence)
        for name, source in find_models(flags.models, config).items()
    }
    fallback = None
    if flags.fallback:
        fallback = Fallback.named(flags.fallback, dict(flags.remote_parameters))
    for name, model in models.items():
        if fallback and not model.source.settings.is_tuned and flags.min_confidence is None:
            raise InputError(
                f"{name} was not trained here, so it has no threshold. Pass --min_confidence."
            )
    key = os.environ.get(OWN_KEY, "").strip()
    limits = Limits(flags.max_body_bytes, flags.max_requests, flags.max_seconds)
    with bound_socket(flags.host, flags.port) as bound:
        host, port = bound.getsockname()[:2]
        if not (key or flags.no_api_key or ip_address(host).is_loopback):
            raise InputError(
                f"anyone who reaches {host} could use this server. Set {OWN_KEY} to a key for "
                "its clients, or pass --no_api_key."
            )
        log = RequestLog(flags.log.expanduser()) if flags.log else None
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


def _describe(name: str, model: "ServedModel", fallback: "Fallback | None") -> None:
    policy, trained = model.policy, model.source.settings
    sentences = [f"{name}: {strict_json.dumps(model.settings)}."]
    if model.int8:
        sentences.append("It runs in int8. Name it with :full for float32.")
    if policy.rules.tool_choice == "required":
        sentences.append("It replies in words only to a request that sets `tool_choice`.")
    if threshold := policy.guards.min_confidence:
        then = f"{fallback.model.endpoint} answers" if fallback else "a call is withheld"
        sentences.append(f"Below a confidence of {threshold:.3f}, {then}.")
    if trained.is_tuned and not policy.calibration:
        sentences.append("It is not calibrated, so its confidence is its own probability.")
    if trained.trained_on_results is False:
        sentences.append("It was not trained on tool results, so it just reports each one.")
    notice(" ".join(sentences))
