"""Where this process stands among those that `accelerate launch` or `torchrun` started."""

import os


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def rank() -> int:
    return _setting("RANK", 0)


def rank_on_machine() -> int:
    return _setting("LOCAL_RANK", 0)


def count_on_machine() -> int:
    return _setting("LOCAL_WORLD_SIZE", 1)


def _setting(name: str, alone: int) -> int:
    return int(os.environ.get(name, alone)) if count() > 1 else alone
