"""Cases from a LangSmith dataset, and results to an experiment there. Only when the user asks."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from langchain_core.messages import convert_to_messages
from langsmith import Client
from langsmith.utils import LangSmithError

from planloom.errors import ConfigError
from planloom.evals.cases import Case, names_a_task
from planloom.evals.trials import Trial
from planloom.plumbing.data import shorten


def dataset_rows(name: str) -> Iterator[tuple[str, Any]]:
    with _client(f"read the dataset {name!r}") as client:
        examples = list(client.list_examples(dataset_name=name))
    for example in examples:
        inputs, outputs = example.inputs or {}, example.outputs or {}
        if not names_a_task(inputs) and len(inputs) == 1:
            inputs = {"task": _sole_value(inputs)}
        if len(outputs) == 1 and not outputs.keys() & {"required", "forbidden", "ordered", "rubric"}:
            outputs = {"expected": _sole_value(outputs, last=True)}
        ours = {"id": str(example.id), "langsmith_dataset": str(example.dataset_id)}
        yield f"LangSmith example {example.id}", inputs | outputs | ours


def send(agent: str, cases: list[Case], trials: list[Trial]) -> str:
    """With cases from a dataset it is an experiment on that; otherwise, a project of its own."""
    by_id, dataset = {case.id: case for case in cases}, cases[0].data.get("langsmith_dataset")
    name, now = f"{agent}-{uuid.uuid4().hex[:8]}", datetime.now(UTC)
    with _client("take the results") as client:
        project = client.create_project(
            name, reference_dataset_id=dataset, metadata={"planloom_agent": agent}
        )
        for trial in trials:
            run_id, began = uuid.uuid4(), now - timedelta(seconds=trial.usage.seconds)
            client.create_run(
                agent,
                {"task": by_id[trial.case].task},
                "chain",
                id=run_id,
                project_name=name,
                outputs={"answer": trial.answer, "status": trial.status, "tools": trial.tools},
                reference_example_id=trial.case if dataset else None,
                start_time=began,
                end_time=now,
                extra={"metadata": {"case": trial.case, "trial": trial.number, **vars(trial.usage)}},
            )
            comment = trial.feedback or None
            client.create_feedback(
                run_id,
                "passed",
                score=int(trial.passed),
                comment=comment,
                session_id=project.id,
                start_time=began,
            )
    return name


def _sole_value(fields: dict[str, Any], *, last: bool = False) -> Any:
    """Of a chat dataset's messages, the text of the only input or of the last output."""
    [(key, value)] = fields.items()
    if key == "messages" and isinstance(value, list) and (len(value) == 1 or (value and last)):
        return convert_to_messages(value)[-1].text
    return value


@contextmanager
def _client(purpose: str) -> Iterator[Client]:
    try:
        with closing(Client(auto_batch_tracing=False)) as client:
            yield client
    except LangSmithError as error:
        raise ConfigError(
            f"LangSmith would not {purpose}: {shorten(str(error), 300)}. Check the name, "
            "LANGSMITH_API_KEY and LANGSMITH_ENDPOINT."
        ) from error
