"""GSM8K's problems as examples, with no format asked or in one of two JSON forms."""

import re
from collections.abc import Iterator
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.records import AnswerForm, Example, Message
from feasible_mass.data.answer_forms import NUMBER
from feasible_mass.data.json_records import read_records

_FIELDS = {"reasoning": {"type": "string"}, "answer": {"type": "integer"}}
_SKETCHES = {"reasoning": '"your steps"', "answer": "the number"}
_ORDERS = {"reasoning-first": ("reasoning", "answer"), "answer-first": ("answer", "reasoning")}
LAYOUTS = ("plain", *_ORDERS)
_LAST_NUMBER = AnswerForm(answer_pattern=NUMBER.pattern)
_REQUEST = "Solve this step by step."


def convert(path: Path, layout: str) -> Iterator[tuple[str, Example]]:
    """Yield each problem's place and example, which has the same id in every layout."""
    for number, (source, record) in enumerate(read_records(path), 1):
        steps, _, result = record["answer"].rpartition("####")
        reasoning = re.sub(r"<<.*?>>", "", steps).strip()  # a calculator's notes
        answer = int(result.replace(",", ""))
        request, text, form = _REQUEST, f"{reasoning}\nThe answer is {answer}.", _LAST_NUMBER
        if keys := _ORDERS.get(layout):
            sketch = ", ".join(f'"{key}": {_SKETCHES[key]}' for key in keys)
            request += f" Reply with JSON alone, in this form: {{{sketch}}}"
            values = {"reasoning": reasoning, "answer": answer}
            text = strict_json.dumps({key: values[key] for key in keys})
            properties = {key: _FIELDS[key] for key in keys}
            schema = {"type": "object", "properties": properties, "required": list(keys)}
            form = AnswerForm(schema | {"additionalProperties": False}, answer_field="answer")
        messages = [Message(role="user", content=f"{record['question'].strip()}\n\n{request}")]
        yield source, Example(f"gsm8k-{path.stem}-{number}", messages, [], [], text, form=form)
