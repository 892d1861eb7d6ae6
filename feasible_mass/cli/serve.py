"""Serve models under their grammar, as OpenAI's chat completions."""

import argparse
import math
from pathlib import Path

from feasible_mass.cli import model_flags
from feasible_mass.cli.shared import check_above, rate
from feasible_mass.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="lora, base, or a folder or Hub id")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    about = "let a --host beyond loopback do without FEASIBLE_MASS_API_KEY"
    add("--no_api_key", "--no-api-key", action="store_true", help=about)
    add("--port", type=int, default=8000, metavar="N", help="0 takes any (default: %(default)s)")
    add("--log", type=Path, metavar="FILE", help="append each exchange, as `prepare` reads it")
    add("--fallback", metavar="NAME@URL", help="answers in place of a withheld or doubtful output")
    about = "below which a call is withheld; 0 for never (default: the adapter's threshold)"
    add("--min_confidence", "--min-confidence", type=rate, metavar="RATE", help=about)
    for flag, kind, default, about in (
        ("max_body_bytes", int, 4 * 2**20, "past it comes 413"),
        ("max_requests", int, 128, "running or waiting; past it comes 429"),
        ("max_seconds", float, 120, "for one request; past it comes 429"),
    ):
        spellings = f"--{flag}", f"--{flag.replace('_', '-')}"
        add(
            *spellings,
            type=kind,
            default=default,
            metavar="N",
            help=f"{about} (default: {default})",
        )
    model_flags.add_arguments(parser)


def run(flags: argparse.Namespace) -> None:
    limits = {key: vars(flags)[key] for key in ("max_body_bytes", "max_requests", "max_seconds")}
    check_above(0, **limits)
    if not math.isfinite(flags.max_seconds):
        raise InputError(f"--max_seconds is {flags.max_seconds}. Give a number above 0.")
    settings = model_flags.settings(flags, flags.models)

    from feasible_mass.pipelines.serve import ServeOptions, serve, served_models
    from feasible_mass.serving.exchange import Limits

    log = flags.log and flags.log.expanduser()
    models = served_models(flags.models, *settings, flags.min_confidence)
    options = flags.host, flags.port, Limits(**limits), flags.fallback, log, flags.no_api_key
    serve(models, ServeOptions(*options))
