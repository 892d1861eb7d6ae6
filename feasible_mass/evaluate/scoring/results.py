"""The scores of a run, as `results.json` holds them.

At each step, Z is the probability that the model puts on the tokens that the grammar allows. An
output's tax is Σ −log Z over its steps, in nats. A low Z marks possible harm and does not prove it:
scaling the forbidden tokens changes Z, and changes no constrained output.
"""

from typing import Literal

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.files import IfAny, Omitted, Stored
from feasible_mass.core.records import ErrorKind, KeyOrder, Kind, Quantization, ToolChoice, Withheld
from feasible_mass.evaluate.scoring.confidence import Calibration
from feasible_mass.evaluate.scoring.intervals import Estimate, Mean
from feasible_mass.formats.call_format import CallFormatRecord

Interval = tuple[float, float]
RateName = Literal["validity", "accuracy", "lenient_accuracy", "cut", "false_calls", "missed_calls"]
# What a model is to its baseline: the same base tuned, the same weights in other bits, or neither.
Relation = Literal["tuned", "precision", "other"]


class DecodingSettings(Stored):
    """How the outputs were made. A setting that had no effect, or is not known, is None."""

    max_new_tokens: Omitted[int] = None
    decodings: Omitted[list[str]] = None
    whitespace: Omitted[str] = None
    temperature: Omitted[float] = None
    sampling_seed: Omitted[int] = None
    drafts: Omitted[int] = None
    formatter: Omitted[str] = None
    retries: Omitted[int] = None
    shots: Omitted[int] = None
    shot_ids: IfAny[list[str]] = []
    model_shot_ids: IfAny[dict[str, list[str]]] = {}
    copy_arguments: IfAny[list[str]] = []
    beams: Omitted[int] = None
    nearness: Omitted[float] = None
    max_value_tax: Omitted[float | Literal["auto"]] = None
    max_span_tax: Omitted[float | Literal["auto"]] = None
    thresholds: IfAny[dict[str, dict[str, float | None]]] = {}  # by model, where `auto` chose them
    seen_in_training: Omitted[list[str]] = None  # ids, if the data has conversations
    self_scored: Omitted[Literal["same_file", "same_outputs"]] = None


class _Data(Stored):
    name: str
    source: str
    sha256: str
    n: int
    n_eligible: int
    clusters: int
    set_aside: list[str]
    skipped: list[dict[str, str | None]] = []
    unenforced: list[str] = []
    synthetic: bool = False
    free_text_arguments: list[str] = []
    caseless_arguments: list[str] = []
    no_call_tools: IfAny[list[str]] = []
    tool_choice: ToolChoice
    parallel_tool_calls: bool
    has_answer_forms: IfAny[bool] = False
    absent: IfAny[int] = 0  # examples whose reference is not in its catalogue
    labelled_by: IfAny[list[str]] = []  # the models that wrote references


class DataSummary(DecodingSettings, _Data):
    @property
    def rules(self) -> CallRules:
        return CallRules(self.tool_choice, self.parallel_tool_calls)


class ModelRecord(Stored):
    name: str
    base: str
    revision: str | None
    adapter: str | None
    adapter_sha256: str | None
    quantization: Quantization | None = None
    int8: IfAny[bool] = False  # in all its cells
    served_in_int8: IfAny[bool] = False
    tool_tokens: IfAny[int] = 0
    tool_prompt: Omitted[str] = None
    key_order: Omitted[KeyOrder] = None  # None in older runs, which used the schema's order
    displaced_syntax: Omitted[str] = None  # its own syntax, if it was asked to use another
    always_thinks: IfAny[bool] = False  # its own template always opens a thought
    max_thought_tokens: Omitted[int] = None  # set if it thought before each answer
    merged_from: Omitted[str] = None
    call_format: Omitted[CallFormatRecord] = None  # set if it differs from the run's
    ships: Omitted[CallRules] = None  # the call rules that `export` would give it
    shots: Omitted[int] = None
    prompt_chosen_on: Omitted[int] = None  # how many development examples chose its prompt
    min_confidence: Omitted[float] = None  # of its served cell
    untrained_on_the_prompt: IfAny[bool] = False  # only in older runs, which shared one prompt
    calibration: Omitted[Calibration] = None
    url: Omitted[str] = None  # where it is served, if it did not run here
    clients: Omitted[int] = None  # how many requests were sent there at once


class Rates(Stored):
    n: int
    validity: float | None
    validity_interval: Interval | None
    accuracy: float | None
    accuracy_interval: Interval | None
    lenient_accuracy: float | None
    lenient_accuracy_interval: Interval | None

    def rate(self, name: RateName) -> Estimate | None:
        if (rate := getattr(self, name)) is None:
            return None
        low, high = getattr(self, f"{name}_interval")
        return Estimate(estimate=rate, low=low, high=high)


class KindRates(Rates):
    right: int
    called: int


class ToolRates(Stored):
    """The turns in which a call to one tool is due."""

    n: int
    right: int
    errors: dict[ErrorKind, int]


class ArgumentScores(Stored):
    tool: Omitted[str] = None
    argument: Omitted[str] = None
    right: int = 0
    spurious: int = 0
    missed: int = 0
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


class AllArguments(ArgumentScores):
    by_argument: list[ArgumentScores] = []


class Absence(Stored):
    """Requests that no catalogue entry serves (absent), beside those that one does (present)."""

    absent: int
    absent_called: int  # those that got a valid call, which is always wrong
    present: int
    present_abstained: int
    auroc: dict[str, Estimate]  # by signal: how well it ranks absent requests above present ones


class Share(Estimate):
    n: int


class TurnScores(Stored):
    """The assistant's turns at one place in their conversations."""

    turn: int  # from 1. The last one stands for all later ones too
    accuracy: Share
    tax_n: int
    tax: float | None
    mean_z: float | None


class CellScores(Rates):
    n_referenced: int = 0
    cut: float
    cut_interval: Interval
    false_calls: float | None  # tries to call in any form, out of the turns where no call is due
    false_calls_interval: Interval | None
    missed_calls: float | None  # does not try to call, out of the turns where a call is due
    missed_calls_interval: Interval | None
    tax_n: int  # the outputs that the next four cover: under `auto`, only those that call
    tax: float | None
    mean_z: float | None  # exp(−total tax / total tokens); boilerplate dilutes it
    min_z: float | None  # the median, over the outputs, of each one's lowest Z
    overrides: float | None  # steps per output at which the most probable token was forbidden
    reference_tax_n: int  # the references that make a call and that the grammar accepts
    reference_tax: float | None  # the tax along the reference, teacher-forced
    spent: Omitted[dict[str, float]] = None
    errors: dict[ErrorKind, int] = {}
    by_kind: dict[Kind, KindRates] = {}
    by_tool: dict[str, ToolRates] = {}
    withheld: IfAny[dict[Withheld, int]] = {}
    arguments: AllArguments = AllArguments()
    absence: Omitted[Absence] = None
    # Accuracy of `whole` conversations, of `first` and `later` turns, and of those that training
    # holds (`seen`) or lacks (`unseen`). Only for data with conversations.
    conversations: IfAny[dict[str, Share]] = {}
    by_turn: IfAny[list[TurnScores]] = []
    # `kind`: turns with the right one of call, question, report and talk. `true`: replies that
    # state nothing false. `asks`: questions for an argument, where one that is missing is named.
    replies: IfAny[dict[str, Share]] = {}
    latency: Omitted[dict[str, float]] = None  # of a served model: `p50` and `p95`, in seconds

    def call_errors(self) -> dict[str, tuple[int, int]]:
        """Return the missed and the false calls, each as (count, number of such turns)."""
        due = self.by_kind["call"]
        replies = [each for kind, each in self.by_kind.items() if kind != "call"]
        return {
            "missed_calls": (due.n - due.called, due.n),
            "false_calls": (sum(each.called for each in replies), sum(each.n for each in replies)),
        }


class _OfModel(Stored):
    data: str
    model: str


class _OfPair(_OfModel):
    baseline: str


class _OfCell(_OfModel):
    decoding: str


class Cell(CellScores, _OfCell):
    """One model under one decoding, on one data file."""

    rescued: int | None  # examples that the model gets right only with the grammar
    broken: int | None  # those that it gets right only without

    @property
    def label(self) -> str:
        return f"{self.model} {self.decoding}"


class Gain(Estimate, _OfPair):
    gain: str
    decoding: Omitted[str] = None  # for `better_cells`: the model's, and `against` the baseline's
    against: Omitted[str] = None


class Interaction(_OfPair):
    metric: str
    scale: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str

    @property
    def found(self) -> Estimate | None:
        return None if self.estimate is None else Estimate.model_validate(dict(self))


class Verdict(_OfPair):
    relation: Relation = "tuned"
    sentences: list[str]
    decoding: Omitted[str] = None  # the 2×2's arm with a grammar, if it is not `constrained`


class StrategyContrast(_OfCell):
    against: str
    accuracy: Mean | None
    tax: Mean | None


class Coverage(_OfCell):
    """How a cell fares if it answers only at or above its calibration's threshold."""

    n: int
    coverage: Estimate  # the share that is answered; a plain reply is an answer too
    precision: Estimate | None  # their accuracy; the interval leaves out the threshold's own error
    calibration_error: float  # |mean confidence − accuracy|, averaged over ten equal bins
    auroc: Estimate | None  # the chance that a right output is more confident than a wrong one
    risks: list[float]  # the share that is wrong among the most confident 5%, 10%, ...


class ServedGain(Mean, _OfPair):
    """The accuracy of a model behind a URL, less that of the baseline's cell `against`."""

    against: str


class Scores(Stored):
    data: list[DataSummary]
    cells: list[Cell]
    gains: list[Gain]
    interaction: list[Interaction]
    verdicts: list[Verdict]
    strategies: list[StrategyContrast] = []
    call_gains: list[Gain] = []  # these two cover only calls, if the data also has replies
    call_interaction: list[Interaction] = []
    snap_interaction: IfAny[list[Interaction]] = []  # with `snap` in place of the free cells
    coverage: IfAny[list[Coverage]] = []
    served_gains: IfAny[list[ServedGain]] = []

    def where(self, **labels: str) -> "Scores":
        """Return the entries that have these labels, such as `data="test"`."""
        kept = {
            key: [each for each in entries if labels.items() <= vars(each).items()]
            for key, entries in self
            if key in Scores.model_fields and key != "data"
        }
        return Scores(data=self.data, **kept)
