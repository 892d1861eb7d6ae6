"""Loads each model's tokenizer and template as a call format."""

from dataclasses import replace

from transformers import AutoTokenizer, GenerationConfig

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, located, notice
from feasible_mass.engine.sources import ModelSource, explained_loading, optional_file
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.probes import Probe, always_thinks, thought_of
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES
from feasible_mass.formats.templates import FULL, PromptStyle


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
        found = CallFormat.of(
            tokenizer, stop_ids, replace(style, is_trained=source.is_trained_here)
        )
        trained = source.settings
        found = replace(found, history_as_targets=trained.history_as_targets)
        if found.tool_prompt != "none" or found.learned:
            return found
        return replace(
            found,
            learned=trained.learned_schemas,
            tool_tokens=trained.tool_tokens,
            key_order="any" if trained.tool_tokens else found.key_order,
        )


def asked_for(config: Config) -> Syntax:
    """Return the config's syntax, for a prompt that does not use the model's own."""
    plain = [name for name, syntax in SYNTAXES.items() if syntax.is_plain]
    if (name := config.call_syntax or HERMES.name) not in plain:
        raise InputError(f"`call_syntax` is {name!r}. Give {' or '.join(plain)}.")
    return SYNTAXES[name]


def full_prompt(config: Config, grounds: bool) -> PromptStyle:
    """A model keeps its own syntax, unless Hermes's is asked for or grounded values need JSON."""
    if config.call_syntax and asked_for(config) == HERMES and config.has_the_full_prompt:
        return PromptStyle(keeps=lambda own: own == HERMES)
    return PromptStyle(keeps=lambda own: own.writes_json or not grounds)


def load_for_config(source: ModelSource, config: Config, grounds: bool = False) -> CallFormat:
    """Return the format that the model is decoded in."""
    call_format = load_call_format(source, full_prompt(config, grounds))
    tokenizer, thinks, thought = call_format.tokenizer, config.thinking, None
    if grounds:
        with located(source.adapter or source.base):
            call_format.check_can_ground()
    if thinks is None:
        thinks = always_thinks(tokenizer.chat_template) and not source.is_trained_here
    if thinks and not (thought := thought_of(Probe(tokenizer, tokenizer.chat_template))):
        notice(f"{source.adapter or source.base} has no tags for a thought, and answers at once.")
    return replace(
        call_format,
        key_order=source.settings.key_order(config.key_order),
        thought=thought and replace(thought, max_tokens=config.max_thought_tokens),
    )


def vocabulary_digest(call_format: CallFormat) -> str:
    vocabulary = sorted(call_format.tokenizer.get_vocab().items())
    return strict_json.digest([vocabulary, sorted(call_format.control_tokens)])


def load_call_formats(
    sources: dict[str, ModelSource], config: Config, grounds: bool = False
) -> dict[str, CallFormat]:
    """Return each model's own format, the adapters' first. An adapter has the prompt that it was
    trained on, and a base the full one. Models with one vocabulary stop at the same tokens."""
    ranked = sorted(sources, key=lambda name: sources[name].adapter is None)
    own = {name: load_for_config(sources[name], config, grounds) for name in ranked}
    vocabularies = {name: vocabulary_digest(call_format) for name, call_format in own.items()}
    distinct: dict[object, CallFormat] = {}
    formats = {}
    for name, call_format in own.items():
        alike = (each for other, each in own.items() if vocabularies[other] == vocabularies[name])
        stop_ids = tuple(dict.fromkeys(token for each in alike for token in each.stop_ids))
        template = call_format.tokenizer.chat_template
        prompt = template, call_format.thought, call_format.history_as_targets
        key = vocabularies[name], prompt, call_format.key_order
        formats[name] = distinct.setdefault(key, replace(call_format, stop_ids=stop_ids))
    return formats


def check_one_vocabulary(formats: dict[str, CallFormat], why: str) -> None:
    (first, wanted), *others = formats.items()
    for name, own in others:
        if (vocabulary_digest(own), own.syntax.name) != (
            vocabulary_digest(wanted),
            wanted.syntax.name,
        ):
            raise InputError(
                f"{first} and {name} differ in their tokenizer or call syntax, and {why}. "
                "Name a base and its adapters, trained with --tool_tokens false."
            )
