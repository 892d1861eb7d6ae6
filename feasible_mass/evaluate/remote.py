"""The cells of the models that `compare` is given as NAME@URL."""

from dataclasses import dataclass

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import SERVED, Json, Sample
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.evaluate.asking import MAX_TOKENS, Asker, RemoteModel
from feasible_mass.evaluate.endpoint import Endpoint
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.runs.journal import Journal
from feasible_mass.evaluate.runs.output_cache import OutputCache
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.scoring.summary import CellName


@dataclass(frozen=True)
class RemoteCells:
    endpoints: dict[str, Endpoint]
    plan: DecodingPlan
    clients: int

    @classmethod
    def among(cls, names: list[str], plan: DecodingPlan, clients: int) -> "RemoteCells":
        endpoints = {name: found for name in names if (found := Endpoint.named(name))}
        if len(endpoints) < sum(name in endpoints for name in names):
            raise InputError("a model is named twice. Name each once.")
        if shown := plan.model_shots.keys() & endpoints.keys():
            raise InputError(f"{min(shown)}: a served model takes no shots. Remove the suffix.")
        return cls(endpoints, plan, clients)

    def has_tax(self) -> dict[CellName, bool]:
        return {CellName(name, SERVED): False for name in self.endpoints}

    def records(self) -> list[ModelRecord]:
        unknown = dict.fromkeys(("revision", "adapter", "adapter_sha256"))
        return [
            ModelRecord(name=name, base=each.model, url=each.url, clients=self.clients, **unknown)
            for name, each in self.endpoints.items()
        ]

    def samples(self, sets: list[EvaluationSet], stored: OutputCache) -> list[list[Sample]]:
        """Return each set's samples. Answers outlive no finished run: a server may change."""
        samples: list[list[Sample]] = [[] for _ in sets]
        options: Json = {"temperature": self.plan.temperature}
        options |= {"seed": self.plan.sampling_seed} if self.plan.temperature else {}
        options["max_tokens"] = self.plan.max_new_tokens or MAX_TOKENS
        for name, endpoint in self.endpoints.items():
            journal = Journal(stored.path_of(strict_json.digest(str(endpoint))))
            asker = Asker(name, RemoteModel(endpoint), journal, options, self.clients)
            for own, data in zip(samples, sets, strict=True):
                own += asker.samples(data.examples, data.rules)
        return samples
