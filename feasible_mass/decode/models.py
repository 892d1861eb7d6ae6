"""Finds and loads models and adapters, from a folder or the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PretrainedConfig,
    PreTrainedModel,
)
from transformers.utils import cached_file, find_adapter_config_file

from feasible_mass import strict_json
from feasible_mass.data.files import file_sha256, read_object
from feasible_mass.decode.cpu_linear import use_weight_first_products
from feasible_mass.decode.quantization import Quantization, check_installed, compute_in_float32
from feasible_mass.errors import InputError, first_line, located
from feasible_mass.formats.adapter_settings import SETTINGS_FILE, WEIGHTS_FILE
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import FULL, PromptStyle
from feasible_mass.records import Json


@dataclass(frozen=True)
class ModelSource:
    """Where a model's parts lie. Finding them loads no weights."""

    base: str
    revision: str | None
    adapter: str | None
    config: PretrainedConfig
    quantization: Quantization | None = None
    settings: Json = field(default_factory=dict)  # what training or `export` recorded

    @property
    def merged_from(self) -> str | None:
        """The base of a merged export."""
        return None if self.adapter else self.settings.get("base")

    @property
    def is_stored_quantized(self) -> bool:
        return bool(getattr(self.config, "quantization_config", None))

    @property
    def vocab_size(self) -> int:
        """The width of the logits, which padding can make larger than the tokenizer."""
        return self.config.get_text_config().vocab_size

    @property
    def context_length(self) -> int | None:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @property
    def commit(self) -> str | None:
        return _hub_commit(self.base, "config.json", self.revision)

    @property
    def adapter_sha256(self) -> str | None:
        weights = self.adapter and _optional_file(self.adapter, WEIGHTS_FILE)
        return file_sha256(Path(weights)) if weights else None


def fingerprints(sources: dict[str, ModelSource]) -> dict[str, str]:
    """Each changes when its model's weights do, but not when their folder moves."""
    content, digests = cache(_content), {}  # adapters share their base, which may be gigabytes
    for name, source in sources.items():
        parts: list[object] = [content(source.base, "config.json", source.revision)]
        if source.adapter:
            parts.append(content(source.adapter, "adapter_config.json", None))
        if source.quantization:
            parts += [asdict(source.quantization), version("bitsandbytes")]
        digests[name] = strict_json.digest(parts)
    return digests


def _content(location: str, config: str, revision: str | None) -> str | list[str]:
    """A Hub model's commit, or the hashes of a folder's config and weights."""
    if commit := _hub_commit(location, config, revision):
        return commit
    folder = Path(location)
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])
    return [file_sha256(path) for path in (folder / config, *weights)]


def _hub_commit(location: str, config: str, revision: str | None) -> str | None:
    """It names the folder that the model is cached in. A local model has none."""
    if Path(location).is_dir():
        return None
    return Path(cached_file(location, config, revision=revision)).parent.name


def _optional_file(location: str, name: str) -> str | None:
    return cached_file(location, name, _raise_exceptions_for_missing_entries=False)


def _of_an_export(model: str, revision: str | None) -> str | None:
    """Few models have this file, so one that is cached must load offline without it."""
    return cached_file(
        model,
        SETTINGS_FILE,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )


def find_model(location: str, revision: str | None = None) -> ModelSource:
    base, adapter = absolute_if_local(location), None
    with _loading(location):
        if find_adapter_config_file(base, revision=revision):
            adapter, peft_config = base, PeftConfig.from_pretrained(base)
            base, revision = peft_config.base_model_name_or_path, peft_config.revision
    with _loading(base):
        config = AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)
    recorded = _optional_file(adapter, SETTINGS_FILE) if adapter else _of_an_export(base, revision)
    settings = read_object(Path(recorded)) if recorded else {}
    trained_on = Quantization(**settings["quantization"]) if settings.get("quantization") else None
    return ModelSource(absolute_if_local(base), revision, adapter, config, trained_on, settings)


def absolute_if_local(location: str) -> str:
    path = Path(location).expanduser()
    return str(path.resolve()) if path.is_dir() else location


def load_call_format(source: ModelSource, style: PromptStyle = FULL) -> CallFormat:
    """With the adapter's tokenizer and template where it has them, else the base model's."""
    home, revision = source.base, source.revision
    if source.adapter and _optional_file(source.adapter, "tokenizer_config.json"):
        home, revision = source.adapter, None
    with _loading(home):
        tokenizer = AutoTokenizer.from_pretrained(home, revision=revision, trust_remote_code=False)
    try:
        stop = GenerationConfig.from_pretrained(source.base, revision=source.revision).eos_token_id
    except OSError:  # the file is optional
        stop = GenerationConfig.from_model_config(source.config).eos_token_id
    with located(home):
        stop_ids = [stop] if isinstance(stop, int) else stop or []
        return CallFormat.of(tokenizer, stop_ids, style)


def load_base(
    source: ModelSource,
    dtype: str,
    device: str = "cpu",
    attention: str | None = None,
    quant_storage: str | None = None,
) -> PreTrainedModel:
    """Weights that are quantised as they load go straight to `device`. Others stay on the CPU."""
    options: Json = {}
    if source.quantization:
        check_installed(source.quantization)
        options["quantization_config"] = source.quantization.for_transformers(dtype, quant_storage)
    if source.quantization or source.is_stored_quantized:
        options["device_map"] = {"": torch.cuda.current_device() if device == "cuda" else device}
    with _loading(source.base):
        model = AutoModelForCausalLM.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            attn_implementation=attention,
            trust_remote_code=False,
            **options,
        )
    if device == "cpu" and getattr(model, "quantization_method", None) == "bitsandbytes":
        compute_in_float32(model)
    return model


def with_adapter(model: PreTrainedModel, adapter: str) -> PeftModel:
    with _loading(adapter):
        return PeftModel.from_pretrained(model, adapter, torch_device="cpu")


def load_for_decoding(source: ModelSource, dtype: str, device: str) -> PreTrainedModel:
    model = load_base(source, dtype, device)
    quantized = getattr(model, "is_quantized", False)
    if source.adapter:
        model = with_adapter(model, source.adapter)
        # Fewer bits would round much of the adapter away.
        if model.dtype == torch.float32 and not quantized:
            model = model.merge_and_unload()
    if device == "cpu":
        use_weight_first_products(model)
    return (model if quantized else model.to(device)).eval()


@contextmanager
def _loading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"cannot load {location!r} ({first_line(error)}). Give the folder or the Hub id of a "
            "causal chat model, or of an adapter whose base model can be reached."
        ) from None
