"""A job that thinks is two: the thought, and then the job itself with the thought in its prompt."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from feasible_mass.core.records import Decoded
from feasible_mass.engine.job import Job

Decode = Callable[[list[Job]], Iterable[tuple[Job, Decoded]]]
_AT_ONCE = 128  # thoughts, which an interruption would lose


def with_thoughts(jobs: list[Job], decode: Decode) -> Iterator[tuple[Job, Decoded]]:
    """Yield each job as it ends. `decode` gets only jobs that do not think."""
    yield from decode([job for job in jobs if not job.thinking])
    thinkers = [job for job in jobs if job.thinking]
    for at in range(0, len(thinkers), _AT_ONCE):
        thoughts, answers = {_thought(job): job for job in thinkers[at : at + _AT_ONCE]}, {}
        for thought, decoded in decode(list(thoughts)):
            job = thoughts[thought]
            assert job.thinking
            ids = job.thinking.closed(list(decoded.free.token_ids))
            answer = replace(job, prompt_ids=[*job.prompt_ids, *ids], thinking=None)
            answers[answer] = job, ids, decoded.seconds
        for answer, decoded in decode(list(answers)):
            job, ids, seconds = answers[answer]
            yield job, replace(decoded, thought_ids=ids, seconds=decoded.seconds + seconds)


def _thought(job: Job) -> Job:
    assert job.thinking
    return Job(
        job.prompt_ids,
        None,
        job.thinking.max_tokens,
        job.stop_ids,
        is_closed=job.thinking.has_ended,
        temperature=job.temperature,
        noise_seed=job.noise_seed + 1,
        top_p=job.top_p,
    )
