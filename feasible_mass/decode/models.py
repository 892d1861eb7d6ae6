"""Finds and loads models and adapters, from a folder or the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from hashlib import file_digest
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
from feasible_mass.decode.cpu_linear import use_weight_first_products
from feasible_mass.errors import InputError, first_line, located
from feasible_mass.formats.call_format import CallFormat


@dataclass(frozen=True)
class ModelSource:
    """Where a model's parts lie. Finding them loads no weights."""

    base: str
    revision: str | None
    adapter: str | None
    config: PretrainedConfig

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
        weights = self.adapter and _optional_file(self.adapter, "adapter_model.safetensors")
        return _file_sha256(Path(weights)) if weights else None


def fingerprints(sources: dict[str, ModelSource]) -> dict[str, str]:
    """Each changes when its model's weights do, but not when their folder moves."""
    content, digests = cache(_content), {}  # adapters share their base, which may be gigabytes
    for name, source in sources.items():
        parts = [content(source.base, "config.json", source.revision)]
        if source.adapter:
            parts.append(content(source.adapter, "adapter_config.json", None))
        digests[name] = strict_json.digest(parts)
    return digests


def _content(location: str, config: str, revision: str | None) -> str | list[str]:
    """A Hub model's commit, or the hashes of a folder's config and weights."""
    if commit := _hub_commit(location, config, revision):
        return commit
    folder = Path(location)
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])
    return [_file_sha256(path) for path in (folder / config, *weights)]


def _hub_commit(location: str, config: str, revision: str | None) -> str | None:
    """It names the folder that the model is cached in. A local model has none."""
    if Path(location).is_dir():
        return None
    return Path(cached_file(location, config, revision=revision)).parent.name


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _optional_file(location: str, name: str) -> str | None:
    return cached_file(location, name, _raise_exceptions_for_missing_entries=False)


def find_model(location: str, revision: str | None = None) -> ModelSource:
    base, adapter = absolute_if_local(location), None
    with _loading(location):
        if find_adapter_config_file(base, revision=revision):
            adapter, peft_config = base, PeftConfig.from_pretrained(base)
            base, revision = peft_config.base_model_name_or_path, peft_config.revision
    with _loading(base):
        config = AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)
    return ModelSource(absolute_if_local(base), revision, adapter, config)


def absolute_if_local(location: str) -> str:
    path = Path(location).expanduser()
    return str(path.resolve()) if path.is_dir() else location


def load_call_format(source: ModelSource) -> CallFormat:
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
        return CallFormat.of(tokenizer, [stop] if isinstance(stop, int) else stop or [])


def best_device(use_cpu: bool) -> str:
    return "cuda" if not use_cpu and torch.cuda.is_available() else "cpu"


def weight_dtype(name: str | None, device: str) -> str:
    """Always explicit: left alone, `transformers` takes the checkpoint's, often bfloat16."""
    if name not in (None, "auto", "float32", "bfloat16", "float16"):
        raise InputError(f"dtype is {name!r}. Use float32, bfloat16 or float16.")
    if device == "cpu" and name in ("bfloat16", "float16"):
        raise InputError(f"dtype {name} needs a GPU. On CPU, pass --dtype float32.")
    return "float32" if device == "cpu" or name is None else name


def load_base(source: ModelSource, dtype: str, attention: str | None = None) -> PreTrainedModel:
    with _loading(source.base):
        return AutoModelForCausalLM.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            attn_implementation=attention,
            trust_remote_code=False,
        )


def load_for_decoding(source: ModelSource, dtype: str, device: str) -> PreTrainedModel:
    model = load_base(source, dtype)
    if source.adapter:
        with _loading(source.adapter):
            model = PeftModel.from_pretrained(model, source.adapter, torch_device="cpu")
        if model.dtype == torch.float32:  # half precision would round much of the adapter away
            model = model.merge_and_unload()
    if device == "cpu":
        use_weight_first_products(model)
    return model.to(device).eval()


@contextmanager
def _loading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"cannot load {location!r} ({first_line(error)}). Give the folder or the Hub id of a "
            "causal chat model, or of an adapter whose base model can be reached."
        ) from None
