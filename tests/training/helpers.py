import json

from safetensors.torch import load_file

from feasible_mass.core.records import Call
from tests.builders import SYNTHETIC, record, write_lines


def distinct_records(count, start=0):
    """Each its own conversation, and of its own length."""
    records = []
    for number in range(start, start + count):
        records.append(record(f"r{number}", Call("weather", {"city": "Oslo" * (1 + number % 5)})))
        records[-1]["messages"][0] = {"role": "user", "content": f"Question {number}?"}
    return records


def training_flags(model, folder, rows):
    data = write_lines(folder / "data.jsonl", distinct_records(rows))
    flags = ["--model_name_or_path", model, "--dataset_name", data, "--max_length", 4096]
    return [
        *SYNTHETIC,
        *map(str, flags),
        "--use_cpu",
        "true",
        "--output_dir",
        str(folder / "adapter"),
    ]


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def logged(folder, key):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return {entry["step"]: entry[key] for entry in history if key in entry}
