"""Uploads an adapter to the Hugging Face Hub."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice, printable
from feasible_mass.engine.adapter_folder import resolved_config, shippable_files
from feasible_mass.export.adapter_run import AdapterRun
from feasible_mass.export.card import model_card

_LOG_IN = "Set HF_TOKEN to a token that may write, or run `hf auth login`."


@dataclass(frozen=True)
class Repository:
    id: str
    private: bool | None  # None: private if it is new, and otherwise as it is
    revision: str | None

    @classmethod
    def of(cls, config: Config, adapter: Path) -> Self:
        """Return the config's repository, checked as far as can be without the network."""
        name = repository_name(config, adapter)
        if not (token := get_token()):
            raise InputError(f"an upload needs a Hub token, and there is none. {_LOG_IN}")
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"the Hub token holds a space or a non-ASCII character. {_LOG_IN}")
        return cls(name, config.hub_private_repo, config.hub_revision)

    def opened(self) -> Self:
        """Create the repository, check that the token may write there, and return it."""
        hub, private = HfApi(), self.private is not False
        with _explained(f"{self.id} cannot be created", "Check `hub_model_id` and the connection."):
            name = hub.create_repo(self.id, private=private, exist_ok=True).repo_id
            if self.revision:
                hub.create_branch(name, branch=self.revision, exist_ok=True)
            is_private = private
            with suppress(HfHubHTTPError):
                is_private = hub.model_info(name).private is not False
        # `create_repo` passes with a read-only token if the repository exists. This sends no file.
        with _explained(f"{name} cannot be written to", "Check `hub_model_id`."):
            probe = CommitOperationAdd("README.md", b"-")
            hub.preupload_lfs_files(name, [probe], revision=self.revision)
        if self.private and not is_private:
            raise InputError(f"{name} exists and is public. Make it private, or name another.")
        if is_private != private:
            notice(f"{name} exists, and stays {'private' if is_private else 'public'}.")
        return replace(self, id=name)


def hub_config(adapter: Path, in_file: Config, flags: Config) -> Config:
    """Merge the Hub's keys: the flags override the config, which overrides training's. A request
    to be public holds only for the repository that it was made for."""
    trained = resolved_config(adapter)
    trained_as = trained.hub_model_id or adapter.resolve().name
    name = flags.hub_model_id or in_file.hub_model_id or trained_as
    said = [(flags, name), (in_file, in_file.hub_model_id or name), (trained, trained_as)]
    private = (c.hub_private_repo for c, of in said if c.hub_private_repo or of == name)
    return Config(
        hub_model_id=name,
        hub_private_repo=next((each for each in private if each is not None), None),
        hub_revision=flags.hub_revision or in_file.hub_revision or trained.hub_revision,
    )


def repository_name(config: Config, adapter: Path) -> str:
    name = config.hub_model_id or adapter.resolve().name
    name = name.removeprefix("https://huggingface.co/").rstrip("/")
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise InputError(
            f"{name!r} cannot name a Hub repository. Pass --hub_model_id USER/NAME."
        ) from None
    return name


def push_adapter(
    folder: Path,
    repository: Repository,
    run: AdapterRun | None = None,
    credit: Sequence[str] = (),
) -> None:
    """Upload in one commit, so that a failure leaves the repository as it was."""
    card = model_card(folder, repository.id, repository.revision, run, credit)
    files = [CommitOperationAdd(path.name, path) for path in shippable_files(folder)]
    command = ["feasible-mass", "push", str(folder), "--hub_model_id", repository.id]
    for flag, values in (
        ("--hub_revision", [repository.revision] if repository.revision else []),
        ("--hub_private_repo", ["true"] if repository.private else []),
        ("--results", [str(run.folder)] if run else []),
        ("--data_credit", credit),
    ):
        command += [flag, *values] if values else []
    again = shlex.join(command)
    with _explained("the upload failed", f"The adapter is safe. To try again:\n  {again}"):
        commit = HfApi().create_commit(
            repository.id,
            [*files, CommitOperationAdd("README.md", card.encode(errors="backslashreplace"))],
            commit_message="Upload the adapter and its card",
            revision=repository.revision,
        )
    notice(f"Uploaded: {commit.commit_url}")
    if not run:
        notice(f"The card has no evaluation table. Run `compare`, and then:\n  {again}")


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client passes on the errors of its HTTP and Xet libraries
        cause = " ".join(str(error).split()) or type(error).__name__  # a card's reason is in line 2
        if isinstance(error, HfHubHTTPError):
            status = error.response.status_code
            cause = f"{status} {error.server_message or error.response.reason_phrase}"
            remedy = f"{_LOG_IN} {remedy}" if status in (401, 403) else remedy
        cause = printable(cause.replace(str(get_token()), "[token]"))
        raise InputError(f"{failure} ({cause}). {remedy}") from None
