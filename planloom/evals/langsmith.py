"""Cases from a LangSmith dataset, and results to an experiment there. Only when the user asks."""

import json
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


def require_access() -> None:
    """So that a wrong key is found before the trials are paid for."""
    with _client("let this key in") as client:
        list(client.list_projects(limit=1))


def send(agent: str, cases: list[Case], trials: list[Trial], *, is_priced: bool) -> str:
    """With all cases from one dataset it is an experiment on that; otherwise, a project of its own."""
    by_id = {case.id: case for case in cases}
    datasets = {case.data.get("langsmith_dataset") for case in cases}
    dataset = datasets.pop() if len(datasets) == 1 else None
    name, now = f"{agent}-{uuid.uuid4().hex[:8]}", datetime.now(UTC)
    with _client("take the results") as client:
        project = client.create_project(
            name, reference_dataset_id=dataset, metadata={"planloom_agent": agent}
        )
        for trial in trials:
            run_id, began = uuid.uuid4(), now - timedelta(seconds=trial.usage.seconds)
            usage = {key: spent for key, spent in vars(trial.usage).items() if is_priced or key != "usd"}
            client.create_run(
                agent,
                {"task": by_id[trial.case].task},
                "chain",
                id=run_id,
                project_name=name,
                outputs={"answer": trial.answer, "status": trial.status, "tools": trial.tools},
                error=trial.reason if trial.status == "failed" else None,
                reference_example_id=trial.case if dataset else None,
                start_time=began,
                end_time=now,
                extra={"metadata": {"case": trial.case, "trial": trial.number, **usage}},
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
        client.update_project(project.id, end_time=datetime.now(UTC))  # which marks it as complete
    return name


def _sole_value(fields: dict[str, Any], *, last: bool = False) -> Any:
    """Of a chat dataset's messages, the text of the only input or of the last output, or else them all."""
    [(key, value)] = fields.items()
    if not (key == "messages" and isinstance(value, list) and value):
        return value
    return convert_to_messages(value)[-1].text if last or len(value) == 1 else fields


@contextmanager
def _client(purpose: str) -> Iterator[Client]:
    try:
        # A sampling rate that was set for traces would drop trials, in silence.
        with closing(Client(auto_batch_tracing=False, tracing_sampling_rate=1)) as client:
            yield client
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"LangSmith would not {purpose}: its reply is not JSON. Set LANGSMITH_ENDPOINT to the address "
            "of its API, not of its web pages."
        ) from error
    except LangSmithError as error:
        raise ConfigError(
            f"LangSmith would not {purpose}: {shorten(str(error), 300)}. "
            "Check LANGSMITH_API_KEY and LANGSMITH_ENDPOINT."
        ) from error
