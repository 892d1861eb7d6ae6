"""The config's keys with their types, defaults and help. Flags and validation derive from these."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.errors import InputError, printable
from feasible_mass.core.records import Json, KeyOrder, MatchRules, ToolChoice

DEFAULT_CONFIG = "configs/toolcall.yaml"
MATCH_KEYS = ("free_text_arguments", "caseless_arguments", "no_call_tools")
GROUNDED_OPTIONS = ("copy_arguments", "beams", "nearness", "max_value_tax", "max_span_tax")
GROUNDING_KEYS = ("catalogs", *GROUNDED_OPTIONS)
BEAMS, MOST_BEAMS = 4, 64
NEARNESS = 40.0  # chosen on the development requests of a synthetic home
WITHHELD_REPLY = "I cannot do that."
NO_TOKEN_IN_A_CONFIG = (
    "`hub_token` would end up in files. Remove it, and set HF_TOKEN or run `hf auth login`."
)
_REMEDIES = {"int_parsing": "Give a whole number", "string_type": "Give one text, in quotes"}
_TOOL_PROMPTS = ("full", "short", "none", "auto")


def _only(holds: Callable[[Any], bool], remedy: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(remedy)
        return value

    return AfterValidator(check)


def _key(default: Any, description: str) -> Any:
    return Field(default, description=description)


def _files_by_argument(given: Any) -> dict[str, str]:
    listed = given if isinstance(given, list) else [given]
    files: dict[str, str] = {}
    for each in listed:
        pairs = each.items() if isinstance(each, dict) else [str(each).partition("=")[::2]]
        for argument, file in pairs:
            if not (argument and file and isinstance(file, str)):
                raise ValueError("Give each as ARGUMENT=FILE, or in a config as `ARGUMENT: FILE`")
            if files.setdefault(str(argument), file) != file:
                raise ValueError(f"Give `{argument}` one file")
    return files


def _threshold(given: Any) -> float | str | None:
    if given is None or (given := str(given).lower()) == "auto":
        return given
    with suppress(ValueError):
        if 0 <= float(given) < inf:
            return float(given)
    raise ValueError("Give a number of nats, 0 or above, or auto")


_ABOVE_0 = _only(lambda value: value > 0, "Give a number above 0")
_NOT_NEGATIVE = _only(lambda value: value >= 0, "Give 0, or a number above it")
Count = Annotated[int, _ABOVE_0]
Weight = Annotated[float, _only(lambda value: 0 <= value < inf, "Give 0, or a number above it")]
Share = Annotated[float, _only(lambda value: 0 <= value <= 1, "Give a number from 0 to 1")]
Names = Annotated[list[str], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])]
FilesByArgument = Annotated[dict[str, str], BeforeValidator(_files_by_argument)]
Threshold = Annotated[float | Literal["auto"] | None, BeforeValidator(_threshold)]
ToolPrompt = Annotated[
    str,
    AfterValidator(str.lower),
    _only(lambda name: name in _TOOL_PROMPTS, f"Give {', '.join(_TOOL_PROMPTS)}"),
]


class OwnKeys(BaseModel):
    """The keys that TRL does not have: data, the prompt, the loss and decoding."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    dataset_name: Names = _key([], "training files, or synthetic:train")
    eval_data: Names = _key([], "what `compare` reads without --data")
    dev_data: Names = _key([], "to choose thresholds on, and for the logged loss and tax")
    dev_size: Annotated[int, _NOT_NEGATIVE] | None = _key(
        None, "training examples to hold out, in place of dev_data. Unset: a tenth, at most 200"
    )
    unserved_ratio: Weight = _key(
        0.5, "requests that no tool serves, mixed into a specialist's data for each call"
    )
    withheld_reply: Annotated[str, _only(str.strip, "Give a sentence")] = _key(
        WITHHELD_REPLY, "what is said to such a request, and in place of a doubtful call"
    )
    scope_encoder: str = _key(
        "sentence-transformers/all-MiniLM-L6-v2",
        "whose vectors help to tell which requests a specialist's tools serve, or none",
    )
    no_call_tools: Names = _key([], "that mean 'I cannot do that', and are scored as no call")
    data_credit: Names = _key([], "for the model card: who made the training data")
    tools: str | None = _key(None, "an OpenAI, Anthropic or MCP list, for rows that offer none")
    replace_tools: bool = _key(False, "`tools` replaces the rows' own tools")
    tool_prompt: ToolPrompt | None = _key(
        None,
        "full: the tools as JSON; short: as an outline; none: the adapter learns them; "
        "auto: none where the data's tools are fixed, else full. Unset: full",
    )
    short_prompt: bool = _key(False, "the same as tool_prompt: short")
    call_syntax: str | None = _key(
        None, "hermes, in place of the model's own; for a short or no tool prompt also llama's JSON"
    )
    choice_weight: Weight | None = _key(None, "of -log q, the choice among allowed tokens")
    mass_weight: Weight | None = _key(None, "of -log Z, the mass on allowed tokens")
    kl_weight: Weight = _key(0.0, "of KL(base || tuned), which holds the model to its base")
    self_distillation: Share = _key(
        0.0, "the share of the loss that learns only whether to call, and all else from the base"
    )
    label_free: bool = _key(False, "train along the model's own output, with no references")
    free_text_arguments: Names = _key([], "where any text is right, as tool.argument")
    caseless_arguments: Names = _key([], "where case does not count, as tool.argument")
    catalogs: FilesByArgument = _key({}, "the lists that values come from, as ARGUMENT=FILE")
    copy_arguments: Names = _key([], "whose values are spans of the conversation, or '*' for all")
    beams: Annotated[int, _only(lambda n: 0 < n <= MOST_BEAMS, f"Give 1 to {MOST_BEAMS}")] = _key(
        BEAMS, "of the search within a grounded value; 1 is the greedy mask"
    )
    nearness: Weight | None = _key(
        None,
        "the search's penalty, in nats, for an entry unlike the request. Unset: 40, or 0 where "
        "max_value_tax is a number, since the penalty is part of that tax",
    )
    max_value_tax: Threshold = _key(
        None, "above which no entry is called, or auto. Unset: a server refuses unsure names"
    )
    max_span_tax: Threshold = _key(None, "above which a span gives way to the free value, or auto")
    tool_choice: ToolChoice | None = _key("required", "required, or auto to allow a plain reply")
    parallel_tool_calls: bool | None = _key(
        None, "unset: the adapter's, or else true where a reference has several calls"
    )
    key_order: KeyOrder | None = _key(
        None, "in the grammar: schema, or any. Unset: schema for a model trained here, else any"
    )
    max_new_tokens: Count | None = _key(None, "unset: 128, or more where the references need it")
    thinking: bool | None = _key(
        None, "whether a model thinks before it answers. Unset: only one that always does"
    )
    max_thought_tokens: Count = _key(1024, "after which a thought is closed")
    decode_batch_size: Count = _key(64, "most prompts decoded at once")
    decode_batch_tokens: Count = _key(32_768, "most tokens in the KV cache, outputs included")


class Config(OwnKeys):
    """Adds those of TRL's keys that this package reads or checks. TRL's parser gives them their
    flags and defaults, and the defaults here serve only the commands that do not load TRL."""

    model_name_or_path: str = _key("", "what `base` means")
    model_revision: str | None = None
    output_dir: str = _key("", "what `lora` means")
    seed: int = _key(0, "of the sample that --limit draws")
    dtype: str | None = _key(None, "half precision needs a GPU")
    use_cpu: bool = _key(False, "true leaves a GPU alone")
    bf16: bool | None = None
    fp16: bool = False
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    bnb_4bit_quant_type: str = "nf4"
    use_bnb_nested_quant: bool = False
    max_length: Count | None = None
    lora_r: Count | None = None
    per_device_train_batch_size: Count | None = None
    gradient_accumulation_steps: Count | None = None
    learning_rate: Annotated[float, _ABOVE_0] | None = None
    num_train_epochs: Annotated[float, _ABOVE_0] | None = None
    activation_checkpointing: bool | None = None
    gradient_checkpointing: bool | None = None
    eval_strategy: str | None = None
    eval_steps: float | None = None
    save_strategy: str | None = None
    save_steps: float | None = None
    save_total_limit: int | None = None
    load_best_model_at_end: bool | None = None
    greater_is_better: bool | None = None
    resume_from_checkpoint: str | None = None
    push_to_hub: bool = False
    hub_model_id: str | None = None
    hub_private_repo: bool | None = None
    hub_revision: str | None = None

    @classmethod
    def parse(cls, in_file: Json, file: str | None, overrides: Json) -> Self:
        """Validate a file's values, and those that override them."""
        try:
            return cls.model_validate(in_file | overrides)
        except ValidationError as error:
            first = error.errors()[0]
            key, remedy = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            remedy = _REMEDIES.get(first["type"], remedy)
            place = "" if key in overrides else f"{file}: "
            raise InputError(printable(f"{place}`{key}` is {first['input']}. {remedy}.")) from None

    @property
    def adapter_folder(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def match_rules(self) -> MatchRules:
        return MatchRules(*(tuple(getattr(self, key)) for key in MATCH_KEYS))

    @property
    def grounded_options(self) -> Json:
        options = self.model_dump(include={*GROUNDED_OPTIONS})
        if self.nearness is None:
            options["nearness"] = 0.0 if isinstance(self.max_value_tax, float) else NEARNESS
        return options

    @property
    def has_the_full_prompt(self) -> bool:
        return self.tool_prompt in (None, "full", "auto") and not self.short_prompt

    @property
    def splits_the_loss(self) -> bool:
        return self.label_free or (self.choice_weight, self.mass_weight) != (None, None)

    @property
    def loss_weights(self) -> dict[str, float]:
        """Each term's weight, by the name under which it is logged."""
        weights = {"cross_entropy": 1.0}
        if self.splits_the_loss:
            split = {"choice_loss": self.choice_weight, "mass_loss": self.mass_weight}
            weights = {name: 1.0 if each is None else each for name, each in split.items()}
        weights = {name: each * (1 - self.self_distillation) for name, each in weights.items()}
        to_the_base = {"kl": self.kl_weight, "distillation": self.self_distillation}
        return weights | {name: weight for name, weight in to_the_base.items() if weight}

    def requested_rules(self, adapter: CallRules | None = None) -> RequestedRules:
        """Return the call settings. The default `tool_choice` gives way to an adapter's."""
        is_default = adapter and "tool_choice" not in self.model_fields_set
        choice = None if is_default else self.tool_choice
        return RequestedRules(choice, self.parallel_tool_calls, adapter)
