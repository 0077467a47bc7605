import pytest

from planloom.models import calling
from tests.providers.server import CLIENTS


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(calling, "wait_before_retry", lambda *args: 0)
