"""Finds models and adapters, in a folder or on the Hub, without loading their weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from peft import PeftConfig
from safetensors import SafetensorError
from transformers import AutoConfig, PretrainedConfig
from transformers.utils import cached_file, find_adapter_config_file

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError, first_line, is_out_of_memory
from feasible_mass.core.files import file_sha256
from feasible_mass.core.records import Json, Quantization
from feasible_mass.engine.adapter_folder import (
    SETTINGS_FILE,
    WEIGHTS_FILE,
    AdapterSettings,
    grounding_keys,
)


@dataclass(frozen=True)
class ModelSource:
    """A model's base, adapter and settings. Finding them loads no weights."""

    base: str
    revision: str | None
    adapter: str | None
    config: PretrainedConfig
    quantization: Quantization | None
    settings: AdapterSettings  # what training or `export` recorded
    int8: bool | None = None  # None where its name gives no precision: see `ServingPolicy.int8`

    @property
    def is_trained_here(self) -> bool:
        return bool(self.settings.model_fields_set)

    @property
    def merged_from(self) -> str | None:
        """The base of a merged export."""
        return None if self.adapter else self.settings.base

    @property
    def shipped_rules(self) -> CallRules | None:
        """The call rules that `export` gives it, if it was trained here on calls."""
        return self.settings.call_rules if self.settings.is_tuned else None

    @property
    def folder(self) -> Path | None:
        """The folder of its own files, unless it comes from the Hub."""
        return path if (path := Path(self.adapter or self.base)).is_dir() else None

    def serving_keys(self) -> Json:
        """Return the keys of training's config that also apply when it is served."""
        keys = self.settings.model_dump(include={"withheld_reply", "no_call_tools"})
        return keys | (grounding_keys(self.folder) if self.folder else {})

    @property
    def is_stored_quantized(self) -> bool:
        return bool(getattr(self.config, "quantization_config", None))

    @property
    def stored_dtype(self) -> str:
        return str(self.config.dtype or "float32").removeprefix("torch.")

    @property
    def vocab_size(self) -> int:
        """The width of the logits, which padding can make larger than the tokenizer."""
        return self.config.get_text_config().vocab_size

    @property
    def context_length(self) -> int | None:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @property
    def commit(self) -> str | None:
        return hub_commit(self.base, "config.json", self.revision)

    @property
    def adapter_sha256(self) -> str | None:
        weights = optional_file(self.adapter, WEIGHTS_FILE) if self.adapter else None
        return file_sha256(weights) if weights else None


def fingerprints(sources: dict[str, ModelSource]) -> dict[str, str]:
    """Return a digest of each model, which changes with its weights but not with their folder."""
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
    """Return a Hub model's commit, or the hashes of a folder's config and weights."""
    if commit := hub_commit(location, config, revision):
        return commit
    folder = Path(location)
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])
    return [file_sha256(path) for path in (folder / config, *weights)]


def hub_commit(location: str, config: str, revision: str | None) -> str | None:
    """Return the commit of a Hub model's cached files, or None for a local model."""
    if Path(location).is_dir():
        return None
    return Path(cached_file(location, config, revision=revision)).parent.name


def optional_file(
    location: str, name: str, revision: str | None = None, offline_ok: bool = False
) -> Path | None:
    """Return a file of a folder or a Hub model, or None if it has none. With `offline_ok`, a file
    that is not cached counts as absent while the Hub cannot be reached."""
    if Path(location).is_dir():
        return path if (path := Path(location, name)).is_file() else None
    try:
        return Path(hf_hub_download(location, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError:
        if offline_ok or try_to_load_from_cache(location, name, revision=revision):  # known absent
            return None
        raise


def find_model(location: str, revision: str | None = None) -> ModelSource:
    base, adapter = absolute_if_local(location), None
    with explained_loading(location):
        if find_adapter_config_file(base, revision=revision):
            adapter, peft_config = base, PeftConfig.from_pretrained(base)
            base, revision = peft_config.base_model_name_or_path, peft_config.revision
    with explained_loading(base):
        config = AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)
        recorded = optional_file(
            adapter or base, SETTINGS_FILE, None if adapter else revision, not adapter
        )
    settings = AdapterSettings.read(recorded) if recorded else AdapterSettings()
    return ModelSource(
        absolute_if_local(base), revision, adapter, config, settings.quantization, settings
    )


def absolute_if_local(location: str) -> str:
    path = Path(location).expanduser()
    return str(path.resolve()) if path.is_dir() else location


@contextmanager
def explained_loading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"cannot load {location!r} ({first_line(error)}). Give the folder or the Hub id of a "
            "causal chat model, or of an adapter whose base model can be reached."
        ) from None
