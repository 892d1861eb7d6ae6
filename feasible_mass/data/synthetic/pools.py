"""The model-written pools of `pools.yaml`, and the hints that choose one for an argument."""

import random
import re
from functools import cache

from feasible_mass.data.synthetic.tool_specs import read_yaml

_SIZE = 2000  # draws from a pool whose entries have placeholders


def words_of(name: str) -> str:
    """Split a name into words: `getUserID` and `get_user.id` both give "get user id"."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower() or name


def kinds() -> list[str]:
    """Return the names of the pools that an argument's values may be recognised as."""
    return list(read_yaml("pools")["kinds"])


@cache
def pool(name: str) -> list[str]:
    if not any("{" in each for each in _entries(name)):
        return _entries(name)
    rng = random.Random(name)
    return [_drawn(name, rng) for _ in range(_SIZE)]


def hinted(texts: list[str], section: str) -> str | None:
    """Return the hint for the last known word in the first text that has one."""
    known = {w: key for key, words in read_yaml("hints")[section].items() for w in words.split()}
    for text in texts:
        for word in reversed(text.split()):
            if hint := known.get(word) or known.get(word.removesuffix("s")):
                return hint
    return None


@cache
def _entries(name: str) -> list[str]:
    pools = read_yaml("pools")
    return list((pools["kinds"] | pools["parts"])[name].split(" | "))


def _drawn(name: str, rng: random.Random) -> str:
    if ".." in name:
        return str(rng.randint(*map(int, name.split(".."))))
    text = rng.choice(_entries(name.lower()))
    text = re.sub(r"\{(.+?)\}", lambda found: _drawn(found[1], rng), text)
    return text.capitalize() if name[0].isupper() else text
