"""Asking a judge about labelled examples, to learn how far it can be trusted."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from planloom import prompts
from planloom.errors import ConfigError, HookError, PlanloomError
from planloom.evals.calibration import Calibration, Ruling, of_pairs, of_single_answers
from planloom.evals.judges import NoVerdictError, PairwiseScorer, pairwise, rubric
from planloom.evals.labelled import GRADES, PLACES, Example, Labelled, load_examples, read_label
from planloom.evals.scorers import Scorer
from planloom.evals.trials import Trial
from planloom.models.model import ModelLike, is_model
from planloom.plumbing import threads
from planloom.plumbing.arguments import whole_number
from planloom.state.verdict import Verdict

Judge = ModelLike | Callable[..., object]
_Ask = Callable[[Example], Awaitable[object]]


def calibrate(judge: Judge, labelled: Labelled, *, concurrency: int = 4) -> Calibration:
    """A judge's agreement with the labels, and its bias for position and length. Print the result.

    Args:
        judge: A chat model, a scorer such as `rubric(model)`, or a function, sync or async.
            `judge(task, first, second)` returns "A", "B" or "tie", and is asked in both orders.
            `judge(task, answer)` returns a bool or a `Verdict`. None is no verdict, which counts as wrong.
        labelled: Dicts, or a JSONL, JSON or CSV file. Each has `task`, `first`, `second` and `label`, or
            `task`, `answer` and `label`.
        concurrency: How many verdicts are asked for at once.
    """
    examples = load_examples(labelled)
    ask = _asking(judge, examples)
    shown = [each for example in examples for each in example.in_each_order()]
    rulings = threads.run_sync(_rule_on_all(ask, shown, whole_number("concurrency", concurrency)))
    if len(examples[0].answers) == 1:
        return of_single_answers(rulings)
    return of_pairs(list(zip(rulings[::2], rulings[1::2], strict=True)))


def _asking(judge: Judge, examples: list[Example]) -> _Ask:
    has_pairs = len(examples[0].answers) == 2
    if is_model(judge):
        model = cast(ModelLike, judge)
        judge = pairwise(model) if has_pairs else rubric(model, prompts.standard)
    if not callable(judge):
        raise ConfigError(f"The judge is a chat model, a scorer or a function; got a {type(judge).__name__}.")
    if not isinstance(judge, Scorer):
        return lambda example: threads.call(judge, example.case.task, *example.answers)
    if not has_pairs:
        for example in examples:
            judge.check(example.case)
        return lambda example: threads.call(judge, example.case, _trial(example))
    if not isinstance(judge, PairwiseScorer):
        raise ConfigError("This scorer judges one answer, and the examples are pairs. Use pairwise(model).")

    async def compare(example: Example) -> str:
        return (await judge.compare(example.case, *example.answers)).better

    return compare


def _trial(example: Example) -> Trial:
    return Trial(agent="", case="", number=1, status="completed", reason="", answer=example.answers[0])


async def _rule_on_all(ask: _Ask, shown: list[Example], concurrency: int) -> list[Ruling]:
    done: dict[int, Ruling] = {}
    waiting = enumerate(shown)

    async def work_on() -> None:
        for position, example in waiting:
            done[position] = await _rule_on(ask, example)

    workers = [asyncio.create_task(work_on()) for _ in shown[:concurrency]]
    try:
        await asyncio.gather(*workers)
    finally:  # after an error, no more is spent
        for worker in workers:
            worker.cancel()
    return [done[position] for position in range(len(shown))]


async def _rule_on(ask: _Ask, example: Example) -> Ruling:
    source, of_pair = example.case.source, len(example.answers) == 2
    form = "judge(task, first, second)" if of_pair else "judge(task, answer)"
    try:
        said = await ask(example)
    except NoVerdictError:
        said = None
    except PlanloomError:
        raise
    except Exception as error:
        raise HookError(
            f"{source}: {form} raised {error!r}. Mend it, or return None for no verdict."
        ) from error
    verdict = read_label(bool(said) if isinstance(said, Verdict) else said, of_pair=of_pair)
    if verdict is None and said is not None:
        raise HookError(
            f"{source}: {form} must return {PLACES if of_pair else GRADES}, or None for no verdict; "
            f"it returned {said!r:.80}."
        )
    return Ruling(example, verdict)
