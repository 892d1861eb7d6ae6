"""Answers to requests, written down as they come, so that a command that is repeated resumes."""

import json
from contextlib import suppress
from pathlib import Path
from threading import Lock

from feasible_mass.core.records import Json


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        self.answers: dict[str, Json] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # a line that was cut is asked for again
                key, answer = json.loads(line)
                self.answers[key] = answer

    def add(self, key: str, answer: Json) -> None:
        with self._lock:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([key, answer]))
            self.answers[key] = answer
