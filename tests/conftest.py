import os

import pytest

from tests.support.postgres import new_database, own_server

pytest_plugins = ["tests.support.browser"]

# Nothing here may call out, whatever the developer's shell has set.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
}


@pytest.fixture(autouse=True)
def no_real_model(request, monkeypatch):
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
            monkeypatch.delenv(name)
        monkeypatch.delenv("PLANLOOM_MODEL", raising=False)
        monkeypatch.delenv("PLANLOOM_DB", raising=False)


@pytest.fixture(scope="session")
def server_url():
    if url := os.environ.get("PLANLOOM_TEST_DB"):
        yield url
    else:
        with own_server() as server:
            yield server.url


@pytest.fixture
def postgres(server_url):
    with new_database(server_url) as url:
        yield url


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/agent.db"


@pytest.fixture(params=["postgres", "sqlite"])
def db(request):
    return request.getfixturevalue(request.param)
