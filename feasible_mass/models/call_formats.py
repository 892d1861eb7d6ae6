"""Loads each model's tokenizer and template as a call format."""

from dataclasses import replace

from transformers import AutoTokenizer, GenerationConfig

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.records import KeyOrder
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import FULL, PromptStyle
from feasible_mass.models.sources import ModelSource, explained_loading, optional_file


def load_call_format(source: ModelSource, style: PromptStyle = FULL) -> CallFormat:
    """Return the format of the adapter's tokenizer where it has one, and else of the base's."""
    home, revision = source.base, source.revision
    if source.adapter and optional_file(source.adapter, "tokenizer_config.json"):
        home, revision = source.adapter, None
    with explained_loading(home):
        tokenizer = AutoTokenizer.from_pretrained(home, revision=revision, trust_remote_code=False)
    try:
        stop = GenerationConfig.from_pretrained(source.base, revision=source.revision).eos_token_id
    except OSError:  # the file is optional
        stop = GenerationConfig.from_model_config(source.config).eos_token_id
    with located(home):
        stop_ids = [stop] if isinstance(stop, int) else stop or []
        return CallFormat.of(tokenizer, stop_ids, style)


def vocabulary_digest(call_format: CallFormat) -> str:
    vocabulary = sorted(call_format.tokenizer.get_vocab().items())
    return strict_json.digest([vocabulary, sorted(call_format.control_tokens)])


def load_call_formats(
    sources: dict[str, ModelSource], key_order: KeyOrder | None = None
) -> dict[str, CallFormat]:
    """Return each model's own format, the adapters' first. An adapter has the prompt that it was
    trained on, and a base the full one. Models with one vocabulary stop at the same tokens."""
    ranked = sorted(sources, key=lambda name: sources[name].adapter is None)
    own = {name: load_call_format(sources[name]) for name in ranked}
    vocabularies = {name: vocabulary_digest(call_format) for name, call_format in own.items()}
    distinct: dict[tuple[str, str, str], CallFormat] = {}
    formats = {}
    for name, call_format in own.items():
        alike = (each for other, each in own.items() if vocabularies[other] == vocabularies[name])
        stop_ids = tuple(dict.fromkeys(token for each in alike for token in each.stop_ids))
        order = sources[name].settings.key_order(key_order)
        key = vocabularies[name], call_format.tokenizer.chat_template, order
        settled = replace(call_format, stop_ids=stop_ids, key_order=order)
        formats[name] = distinct.setdefault(key, settled)
    return formats


def check_one_vocabulary(formats: dict[str, CallFormat], why: str) -> None:
    (first, wanted), *others = formats.items()
    for name, own in others:
        if (vocabulary_digest(own), own.syntax) != (vocabulary_digest(wanted), wanted.syntax):
            raise InputError(
                f"{first} and {name} differ in their tokenizer or call syntax, and {why}. "
                "Name a base and its adapters."
            )
