"""Running an exported run again, with the model, the tools and the people all played from the file."""

import os
import tempfile
from functools import partial
from typing import Any, TypeVar

from langsmith import tracing_context
from pydantic import ValidationError

from planloom.agents.agent import Agent
from planloom.agents.copies import for_dry_run
from planloom.errors import ConfigError, IncompatibleThreadError
from planloom.plumbing.data import explain
from planloom.plumbing.files import parse_json, read_text
from planloom.plumbing.threads import run_sync
from planloom.runtime.run import Run
from planloom.runtime.scope import RunOptions
from planloom.state.tape import EXPORT_VERSION, Ending, Recording
from planloom.storage import listings
from planloom.testing.player import Player

T = TypeVar("T")
_THREAD = "replay"


def replay(file: str | os.PathLike[str], agent: Agent[T], *, prompts: bool = True) -> Run[T]:
    """Run the exported run again, or raise `ReplayError` at the first place where the agent now differs.

    No model or tool is called, and the agent's database is not touched. Its hooks do run. With
    `prompts=False`, the wording of prompts and of tool descriptions may differ.
    """
    player = Player(read_recording(file), agent.agent_config.limits, compares_prompts=prompts)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tracing_context(enabled=False):
        agent = for_dry_run(agent, folder, allows_writes=False)
        try:
            run = run_sync(_play(agent, player))
        except Exception as error:
            if player.error and player.error is not error:  # a graph's own code has caught it
                raise player.error from None
            if player.error or player.recording.ending.status != "failed":
                raise
            player.finish(_ending(agent))
            raise  # as it did when it was recorded
        if player.error:
            raise player.error
        player.finish(_ending(agent))
    return run


def read_recording(file: str | os.PathLike[str]) -> Recording:
    data = parse_json(read_text(file), file)
    if not (isinstance(data, dict) and isinstance(version := data.get("planloom_export"), int)):
        raise ConfigError(f"{file} is not an exported run. Make one with `planloom runs export THREAD`.")
    if version > EXPORT_VERSION:
        raise IncompatibleThreadError(
            f"{file} is in export format {version}, and this Planloom reads up to {EXPORT_VERSION}. "
            "Upgrade Planloom."
        )
    try:
        return Recording.model_validate(data)
    except ValidationError as error:
        raise ConfigError(f"{file} is damaged ({explain(error)}). Export the run again.") from None


async def _play(agent: Agent[T], player: Player) -> Run[T]:
    options = partial(RunOptions, playback=player, needs_no_context=True)
    first, *raised = player.recording.budgets
    run = await agent._play(player.recording, _THREAD, options(limits=first))
    for limits in raised:
        if run.status == "budget":
            run = await agent._drive(None, _THREAD, options(limits=limits))
    return run


def _ending(agent: Agent[Any]) -> Ending | None:
    assert agent.agent_config.db
    for run in listings.runs(agent.agent_config.db, _THREAD, None, 1):
        return Ending(status=run.status, reason=run.reason, answer=run.answer)
    return None
