from feasible_mass.core.records import CONSTRAINED, FREE
from feasible_mass.engine.engines import engine_for
from feasible_mass.engine.loop import decode
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars


def outputs(model, call_format, examples, rules, limit, engine=engine_for, size=32, tokens=24_576):
    """Each example with its free and its constrained output."""
    tasks = [Task(example, call_format, rules, limit) for example in examples]
    grammars = Grammars(call_format, model.config.get_text_config().vocab_size)
    decoded = dict(decode([task.job for task in tasks], engine(model, size, tokens), grammars))
    return [
        (task.example, *(task.output("m", cell, decoded[task.job]) for cell in (FREE, CONSTRAINED)))
        for task in tasks
    ]
