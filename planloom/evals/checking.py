"""What can be found wrong with an eval before it has spent anything."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from planloom.agents.agent import Agent
from planloom.errors import ConfigError, InputError
from planloom.evals.cases import Case
from planloom.evals.scorers import Scorer, exact, trajectory
from planloom.evals.trials import Approve
from planloom.plumbing.data import as_text, choices
from planloom.runtime.lifecycle.inputs import as_input, new_run, read_messages

Agents = Agent[Any] | Sequence[Agent[Any]] | Mapping[str, Agent[Any]]
Score = Callable[..., Any]


def by_name(agents: Agents) -> dict[str, Agent[Any]]:
    given: Any = list(agents.values()) if isinstance(agents, Mapping) else agents
    listed = given if isinstance(given, list | tuple) else [given]
    if not (listed and all(isinstance(agent, Agent) for agent in listed)):
        raise ConfigError("An eval takes a Planloom agent, a list of them, or a dict of them by name.")
    if isinstance(agents, Mapping):
        return dict(agents)
    names = [agent.agent_config.name for agent in listed]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two agents are named {repeated[0]!r}. Name each, as in {{'old': a, 'new': b}}.")
    return dict(zip(names, listed, strict=True))


def approval_rule(given: Any) -> Approve:
    if given is None or callable(given):
        return given or ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError("approve= takes a list of names, as in ['refund'], or a function of the request.")
    return sorted(map(str, given))


def require_no_writes(agents: Mapping[str, Agent[Any]]) -> None:
    for name, agent in agents.items():
        policy = agent.agent_config.policy
        writes = [
            t.name
            for t in agent.agent_config.all_tools()
            if t.writes and not (policy and policy.ruling(t.name) == "deny")
        ]
        if writes:
            raise ConfigError(
                f"{name} has tools that write ({', '.join(writes)}), and an eval runs them for real. Point "
                "them at a test system, then pass --allow-writes (in Python, allow_writes=True)."
            )


def require_known_tools(cases: Iterable[Case], agents: Mapping[str, Agent[Any]], approve: Approve) -> None:
    """A misspelt forbidden tool would pass every trial."""
    known = {tool.name for agent in agents.values() for tool in agent.agent_config.all_tools()}
    for case in cases:
        for name in (*case.required, *case.forbidden, *case.ordered):
            if name not in known and not name.startswith("transfer_to_"):
                raise ConfigError(
                    f"{case.source}: no agent has a tool named {name!r}. {choices(name, known)}"
                )
    for pattern in () if callable(approve) else approve:
        if not any(fnmatchcase(name, pattern) for name in (*known, "plan")):
            raise ConfigError(
                f"There is no tool {pattern!r} to approve. {choices(pattern, [*known, 'plan'])}"
            )


def require_runnable(cases: Iterable[Case], agents: Mapping[str, Agent[Any]]) -> None:
    for case in cases:
        try:
            for graph in (agent.agent_config.graph for agent in agents.values()):
                given = as_input(case.task, graph)
                if graph.is_pattern:
                    read_messages(given)
            for top in (agent.agent_config for agent in agents.values()):
                # A graph's context may be an object of its own.
                caller = vars(case) if top.graph.is_pattern else vars(case) | {"context": None}
                for config in top.family():
                    run = new_run(config, as_text(case.task), caller)
                    if config.memory:
                        config.memory.require_owner(run)
        except InputError as error:
            raise ConfigError(f"{case.source}: {error}") from None


def scorers_for(case: Case, given: Sequence[Score] | None) -> list[Score]:
    """A case's tool lists are always checked. With no scorers given, `expected` must be matched exactly."""
    if not (given is None or (isinstance(given, list | tuple) and all(map(_is_scorer, given)))):
        raise ConfigError(
            "scorers= takes a list, as in [contains(), my_check]: note the brackets after ours."
        )
    scorers: list[Score] = list(given or ())
    if any(getattr(scorer, "__module__", "") == "planloom.checks" for scorer in scorers):
        raise ConfigError("planloom.checks is for verify=. Take scorers from planloom.evals.")
    has_tools = bool(case.required or case.forbidden or case.ordered)
    if not scorers and case.rubric:
        raise ConfigError(f"{case.source}: a rubric needs a judge. Pass --judge, or scorers=[rubric(model)].")
    if not scorers and (case.expected is not None or not has_tools):
        scorers.append(exact())
    for scorer in scorers:
        if isinstance(scorer, Scorer):
            scorer.check(case)
    return [*scorers, trajectory()] if has_tools and trajectory() not in scorers else scorers


def _is_scorer(candidate: object) -> bool:
    module = str(getattr(candidate, "__module__", ""))
    is_ours_uncalled = module.startswith("planloom.evals") and not isinstance(candidate, Scorer)
    return callable(candidate) and not is_ours_uncalled
