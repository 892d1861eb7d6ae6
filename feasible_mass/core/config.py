"""The config's keys with their types, defaults and help. Flags and validation derive from these."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.errors import InputError, printable
from feasible_mass.core.records import Json, KeyOrder, MatchRules, ToolChoice

DEFAULT_CONFIG = "configs/toolcall.yaml"
MATCH_KEYS = ("free_text_arguments", "caseless_arguments", "no_call_tools")
GROUNDED_OPTIONS = ("copy_arguments", "beams", "nearness", "max_value_tax", "max_span_tax")
GROUNDING_KEYS = ("catalogs", *GROUNDED_OPTIONS)
MOST_BEAMS = 64
NEARNESS = 40.0  # chosen on the development requests of a synthetic home
_REMEDIES = {
    "int_parsing": "Give a whole number",
    "int_from_float": "Give a whole number",
    "string_type": "Give one text, in quotes",
}
_COLUMNS = ("messages", "prompt", "tools", "calls", "arguments", "reply", "split")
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
    """Take a mapping, or texts of the form ARGUMENT=FILE."""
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


def _keys_by_field(given: Any) -> dict[str, str]:
    try:
        keys = _files_by_argument(given)
    except ValueError:
        raise ValueError("Give each field once, as FIELD=KEY") from None
    if keys.keys() - {*_COLUMNS}:
        raise ValueError(f"Before each = put one of {', '.join(_COLUMNS)}")
    return keys


def _threshold(given: Any) -> float | str | None:
    if given is None or (given := str(given).lower()) == "auto":
        return given
    with suppress(ValueError):
        if 0 <= float(given) < inf:
            return float(given)
    raise ValueError("Give a number of nats, 0 or above, or auto")


def _steps(given: Any) -> int | str:
    with suppress(ValueError):
        return given if given == "auto" else int(str(given))
    raise ValueError("Give a whole number, or auto")


def _switch_or_auto(given: Any) -> bool | str:
    if str(given).lower() == "auto":
        return "auto"
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(given)
    raise ValueError("Give true, false or auto")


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


class TrlValue(NamedTuple):
    value: Any
    place: str  # "FILE: " for a message, or nothing if it came from a flag


class OwnKeys(BaseModel):
    """The keys that TRL does not have: data, the prompt, the loss, serving and decoding."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    dataset_name: Names = _key([], "the training files, or a built-in split: synthetic:train")
    eval_data: Names = _key([], "the files that `compare` scores, unless it is given --data")
    dev_data: Names = _key([], "development files, for the thresholds and the logged loss and tax")
    dev_size: Annotated[int, _NOT_NEGATIVE] | None = _key(
        None, "how many training examples to hold out instead. Unset: a tenth, at most 200"
    )
    data_credit: Names = _key([], "who made the training data, for the model card")
    tools: str | None = _key(None, "a list of tools (OpenAI, Anthropic or MCP) for rows with none")
    replace_tools: bool = _key(False, "use `tools` for every row, in place of its own")
    columns: Annotated[dict[str, str], BeforeValidator(_keys_by_field)] = _key(
        {}, f"where a file has its {', '.join(_COLUMNS)}, as FIELD=KEY. A key may be a dotted path"
    )
    tool_prompt: ToolPrompt | None = _key(
        None,
        "how the prompt shows the tools. full: as JSON; short: as an outline; none: not at all, "
        "so the adapter learns them; auto: none if the tools are fixed, else full. Unset: full",
    )
    tool_tokens: Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)] = _key(
        "auto",
        "give a specialist one token for each fixed piece of its calls: true, false, or auto, "
        "which does if its tools have 200 calls each",
    )
    call_syntax: str | None = _key(
        None, "hermes replaces the model's own syntax. A short or no tool prompt also allows llama"
    )

    choice_weight: Weight | None = _key(
        None, "the weight of -log q, the choice among allowed tokens"
    )
    mass_weight: Weight | None = _key(None, "the weight of -log Z, the mass on allowed tokens")
    call_weight: Weight | None = _key(
        None,
        "an added weight on calls, and on whether to call. Unset: 4 for conversations whose "
        "replies have more tokens than their calls, unless another key changes the loss",
    )
    kl_weight: Weight = _key(0.0, "the weight of KL(base || tuned), which stays near the base")
    self_distillation: Share = _key(
        0.0, "the share of the loss that learns only whether to call, and the rest from the base"
    )
    label_free: bool = _key(False, "train on the model's own constrained output, not on references")

    swap_values: bool = _key(
        False, "give conversations other names and numbers in each epoch after the first"
    )
    unserved_ratio: Weight = _key(
        0.5, "how many requests that no tool serves are added to a specialist's data, per call"
    )
    withheld_reply: Annotated[str, _only(str.strip, "Give a sentence")] = _key(
        "I cannot do that.", "the reply to such a request, and in place of a doubtful call"
    )
    scope_encoder: str = _key(
        "sentence-transformers/all-MiniLM-L6-v2",
        "the sentence encoder that helps to recognise such requests, or none",
    )
    no_call_tools: Names = _key(
        [],
        "tools that mean 'I cannot do that'. They count as no call, and a withheld call "
        "becomes the first of them",
    )
    free_text_arguments: Names = _key([], "arguments for which any text is right, as tool.argument")
    caseless_arguments: Names = _key([], "arguments that are compared without case")

    catalogs: FilesByArgument = _key({}, "the lists that values must come from, as ARGUMENT=FILE")
    copy_arguments: Names = _key([], "arguments whose values are spans of the conversation, or '*'")
    beams: Annotated[int, _only(lambda n: 0 < n <= MOST_BEAMS, f"Give 1 to {MOST_BEAMS}")] = _key(
        4, "the width of the search within a catalogue name or a span. 1 is the greedy mask"
    )
    nearness: Weight | None = _key(
        None,
        "the search's penalty, in nats, for an entry that is unlike the request. Unset: 40, or 0 "
        "if max_value_tax is a number, since the penalty counts towards that tax",
    )
    max_value_tax: Threshold = _key(
        None,
        "a call is withheld if a catalogue name's tax is above this, or auto. Unset: a server "
        "withholds the names that the model is unsure of",
    )
    max_span_tax: Threshold = _key(None, "a span with a higher tax is decoded freely, or auto")

    tool_choice: ToolChoice | None = _key(
        "required", "required, or auto to allow a plain reply. null: what the references need"
    )
    parallel_tool_calls: bool | None = _key(
        None,
        "allow several calls in a turn. false also stops a free output after its first call. "
        "Unset: the adapter's, or what the references need",
    )
    key_order: KeyOrder | None = _key(
        None, "the order of keys in the grammar: schema or any. Unset: what it was trained on"
    )
    max_new_tokens: Count | None = _key(
        None, "the longest output. Unset: 128, or 1.25 times the longest reference. A server: 256"
    )
    thinking: bool | None = _key(
        None, "let a model think before it answers. Unset: only a model that always does"
    )
    max_thought_tokens: Count = _key(1024, "the longest thought")
    decode_batch_size: Count = _key(64, "the most prompts that are decoded at once")
    decode_batch_tokens: Count = _key(
        32_768, "the most tokens in the KV cache, outputs included. Lower it to save memory"
    )


class Config(OwnKeys):
    """Adds those of TRL's keys that this package reads or checks itself."""

    model_name_or_path: str = _key("", "the base model's folder or Hub id. `base` stands for it")
    model_revision: str | None = _key(None, "the base model's branch, tag or commit on the Hub")
    output_dir: str = _key("", "the adapter's folder. `lora` stands for it")
    seed: int = _key(42, "seeds training, and the sample that --limit draws")
    dtype: str | None = _key(
        None,
        "of the weights. Unset: float32, with int8 on CPU where a check allows it. float32 rules "
        "int8 out. Half precision needs a GPU",
    )
    use_cpu: bool = _key(False, "run on CPU even if there is a GPU")
    max_steps: Annotated[int | Literal["auto"], BeforeValidator(_steps)] = _key(
        -1, "overrides num_train_epochs. auto: one epoch, or up to ten to reach 800 examples"
    )
    max_length: Count | None = _key(
        1024, "a longer example is left out and reported. null: the model's own limit"
    )
    load_in_4bit: bool = _key(False, "load the base in 4 bits (QLoRA)")
    load_in_8bit: bool = _key(False, "load the base in 8 bits")
    push_to_hub: bool = _key(False, "upload the adapter after training")
    hub_model_id: str | None = _key(None, "USER/NAME on the Hub. Unset: the folder's name")
    hub_private_repo: bool | None = _key(None, "false makes a new repository public")
    hub_revision: str | None = _key(None, "the branch to upload to. Unset: main")
    bf16: bool | None = None
    fp16: bool = False
    bnb_4bit_quant_type: str = "nf4"
    use_bnb_nested_quant: bool = False
    lora_r: Count = 16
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
    resume_from_checkpoint: Annotated[str, BeforeValidator(str)] | None = None

    # No keys: `read_config` fills these in.
    trl_only: dict[str, TrlValue] = {}
    file: str | None = None
    flags: Json = {}

    @classmethod
    def of(cls, values: Json, places: dict[str, str] | None = None) -> Self:
        """Validate the values. A key's entry in `places` opens the message about it."""
        for key, value in values.items():
            # pydantic would take it for 0 or 1. TRL documents `resume_from_checkpoint: true`.
            if isinstance(value, bool) and key not in (*SWITCHES, "resume_from_checkpoint"):
                remedy = "It is not a switch, so give it a value. Put a word such as no in quotes."
                raise InputError(f"{(places or {}).get(key, '')}`{key}` is {value}. {remedy}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key, remedy = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            remedy = _REMEDIES.get(first["type"], remedy)
            if isinstance(first["input"], list) and get_origin(KEYS[key].annotation) not in (
                list,
                dict,
            ):
                remedy = "It takes one value, not a list"
            place = (places or {}).get(key, "")
            raise InputError(printable(f"{place}`{key}` is {first['input']}. {remedy}.")) from None

    def require(self, key: str) -> None:
        if not getattr(self, key):
            raise InputError(f"`{key}` is not set. Add it to the config, or pass --{key}.")

    def given(self, keys: Iterable[str]) -> Json:
        """Return the values of those keys that the file or a flag has set."""
        return self.model_dump(include=self.model_fields_set.intersection(keys))

    @property
    def adapter_folder(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def match_rules(self) -> MatchRules:
        return MatchRules(*(tuple(getattr(self, key)) for key in MATCH_KEYS))

    @property
    def grounded_options(self) -> Json:
        """The options of grounded decoding, with `nearness` settled."""
        options = self.model_dump(include={*GROUNDED_OPTIONS})
        if self.nearness is None:
            options["nearness"] = 0.0 if isinstance(self.max_value_tax, float) else NEARNESS
        return options

    @property
    def has_the_full_prompt(self) -> bool:
        return self.tool_prompt in (None, "full", "auto")

    @property
    def allows_int8(self) -> bool:
        return self.dtype in (None, "auto")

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
        """Return the call rules. An adapter's `tool_choice` holds unless the config sets one."""
        is_default = adapter and "tool_choice" not in self.model_fields_set
        choice = None if is_default else self.tool_choice
        return RequestedRules(choice, self.parallel_tool_calls, adapter)


KEYS = {
    key: field
    for key, field in Config.model_fields.items()
    if key not in ("trl_only", "file", "flags")
}
DOCUMENTED_KEYS = [key for key, field in KEYS.items() if field.description]
SWITCHES = [
    key for key, field in KEYS.items() if bool in (field.annotation, *get_args(field.annotation))
]
