"""Which errors of a tool leave its effect in doubt. They come from real clients on loopback sockets."""

import errno
import http.client
import smtplib
import socket
import socketserver
import sqlite3
import ssl
import subprocess
import sys
import threading
import urllib.request
import xmlrpc.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import boto3
import botocore.config
import grpc
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
import urllib3
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from planloom import ToolError, create_agent, react, tool
from planloom.plumbing.failures import got_no_answer, http_status, is_transient, wait_before_retry
from tests.support.agents import one_call_model, results


@contextmanager
def server(reply):
    """Reads a request, sends these bytes and hangs up. With None, it never answers."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            if reply is not None:
                self.request.sendall(reply)
                self.request.shutdown(socket.SHUT_WR)
            while self.request.recv(65536):
                pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as running:
        running.daemon_threads = True
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running.server_address[1]
        running.shutdown()


def answer(status):
    return f"HTTP/1.1 {status} No\r\nContent-Length: 2\r\nRetry-After: 7\r\n\r\n{{}}".encode()


def raised_by(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    pytest.fail("It raised nothing.")


def with_botocore(url, seconds):
    config = botocore.config.Config(read_timeout=seconds, retries={"total_max_attempts": 1}, proxies={})
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("sqs", "us-east-1", endpoint_url=url, config=config, **keys)
    client.send_message(QueueUrl=url, MessageBody="pay")


def with_openai(url, seconds):
    openai.OpenAI(base_url=url, api_key="test", timeout=seconds, max_retries=0).models.delete("m")


CLIENTS = {
    "httpx": lambda url, seconds: httpx.post(url, timeout=seconds).raise_for_status(),
    "httpx2": lambda url, seconds: httpx2.post(url, timeout=seconds).raise_for_status(),
    "requests": lambda url, seconds: requests.post(url, timeout=seconds).raise_for_status(),
    "urllib": lambda url, seconds: urllib.request.urlopen(url, b"", timeout=seconds).read(),
    "botocore": with_botocore,
    "openai": with_openai,
    "urllib3": lambda url, seconds: urllib3.request("POST", url, timeout=seconds),
}


def error_of(client, reply):
    with server(reply) as port:
        return raised_by(CLIENTS[client], f"http://127.0.0.1:{port}", 0.05 if reply is None else 30)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "reply", [None, b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"]
)
def test_silence_a_hang_up_and_half_a_reply_are_no_answer(client, reply):
    error = error_of(client, reply)

    assert (got_no_answer(error), is_transient(error)) == (True, True)


@pytest.mark.parametrize("client", list(CLIENTS)[:-1])
def test_an_http_status_decides_wherever_the_client_keeps_it(client):
    errors = [error_of(client, answer(status)) for status in (402, 429, 504)]

    assert [(http_status(e), is_transient(e), got_no_answer(e)) for e in errors] == [
        (402, False, False),
        (429, True, False),
        (504, True, True),
    ]
    assert wait_before_retry(1, errors[1]) == 7


def test_a_grpc_status_decides():
    def refuse(request, context):
        context.abort(grpc.StatusCode[request.decode()], "no")

    running = grpc.server(ThreadPoolExecutor(1))
    handlers = {"Pay": grpc.unary_unary_rpc_method_handler(refuse)}
    running.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bank", handlers)])
    port = running.add_insecure_port("127.0.0.1:0")
    running.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        codes = (b"DEADLINE_EXCEEDED", b"UNAVAILABLE", b"RESOURCE_EXHAUSTED", b"INVALID_ARGUMENT")
        errors = [raised_by(channel.unary_unary("/Bank/Pay"), code) for code in codes]
    running.stop(0).wait()

    assert list(map(got_no_answer, errors)) == [True, True, False, False]
    assert list(map(is_transient, errors)) == [True, True, True, False]


def test_mail_tls_and_a_subprocess_can_leave_no_answer():
    with server(b"") as port:
        mail, tls = smtplib.SMTP(local_hostname="test"), http.client.HTTPSConnection("127.0.0.1", port)
        mail.sock = socket.create_connection(("127.0.0.1", port))
        errors = [raised_by(mail.data, "Hello."), raised_by(tls.connect)]
    slow = [sys.executable, "-c", "import time; time.sleep(60)"]
    errors.append(raised_by(lambda: subprocess.run(slow, timeout=0.01)))

    assert list(map(type, errors)) == [
        smtplib.SMTPServerDisconnected,
        ssl.SSLEOFError,
        subprocess.TimeoutExpired,
    ]
    assert all(map(got_no_answer, errors))


def test_a_sqlstate_decides(postgres):
    statements = [
        "SELEC 1",
        "SELECT repeat('x', 2000000000)",  # an OperationalError, and the statement's own fault
        "SET statement_timeout = 1; SELECT pg_sleep(9)",
        "SELECT pg_terminate_backend(pg_backend_pid())",
        "SELECT 1",
    ]
    with psycopg.connect(postgres, autocommit=True) as connection:
        errors = [raised_by(connection.execute, statement) for statement in statements]

    assert list(map(got_no_answer, errors)) == [False, False, False, True, True]
    assert list(map(is_transient, errors)) == [False, False, True, True, True]


def test_a_locked_sqlite_file_may_pass_and_is_an_answer(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "db")) as one,
        closing(sqlite3.connect(tmp_path / "db", 0)) as two,
    ):
        one.execute("BEGIN EXCLUSIVE")
        error = raised_by(two.execute, "CREATE TABLE t (n)")

    assert (is_transient(error), got_no_answer(error)) == (True, False)


class SdkError(Exception):
    def __init__(self, original=None, status_code=None):
        self.original, self.status_code = original, status_code


def linked(outer, **links):
    for name, value in links.items():
        setattr(outer, f"__{name}__", value)
    return outer


def buried(error):
    for _ in range(50):
        error = linked(RuntimeError(), cause=error)
    return error


WRAPPINGS = {
    "bare": lambda error: error,
    "cause": lambda error: linked(RuntimeError(), cause=error),
    "context": lambda error: linked(RuntimeError(), context=error),
    "from None": lambda error: linked(RuntimeError(), context=error, cause=None),
    "from another": lambda error: linked(RuntimeError(), context=error, cause=KeyError()),
    "group": lambda error: ExceptionGroup("", [ValueError(), ExceptionGroup("", [ToolError("No."), error])]),
    "args": lambda error: RuntimeError("failed", error),
    "attribute": lambda error: SdkError(original=error),
    "a later refusal": lambda error: linked(SdkError(status_code=409), context=error),
    "a cycle": lambda error: linked(error, context=linked(RuntimeError(), cause=error)),
    "deep": buried,
}


def paying(error):
    calls = []

    def pay():
        calls.append("pay")
        raise error

    return tool(pay), calls


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_write_with_no_answer_goes_to_a_person_however_the_error_is_wrapped(wrapping, sqlite):
    pay, calls = paying(WRAPPINGS[wrapping](OSError(errno.EHOSTUNREACH, "No route to host")))
    run = react(one_call_model("pay"), [pay], db=sqlite).run("Go.")

    assert ([request.type for request in run.pending], calls) == (["unknown_outcome"], ["pay"])


def test_under_create_agent_it_goes_to_a_person_on_resume(sqlite):
    pay, calls = paying(RuntimeError(OSError(errno.EHOSTUNREACH, "No route to host")))
    agent = create_agent(one_call_model("pay"), [pay], db=sqlite)
    with pytest.raises(RuntimeError):
        agent.run("Go.", thread_id="t")

    assert ([request.type for request in agent.resume("t").pending], calls) == (["unknown_outcome"], ["pay"])


class TimeoutPolicyError(Exception):
    @property
    def response(self):
        raise RuntimeError("There was none.")


def sql_typo():
    with closing(sqlite3.connect(":memory:")) as connection:
        return raised_by(connection.execute, "SELEC 1")


@pytest.mark.parametrize(
    "error",
    [
        sql_typo(),
        TimeoutPolicyError("Too long a timeout."),
        FileNotFoundError(errno.ENOENT, "No such file"),
        raised_by(httpx.get, "no-scheme"),
        linked(ToolError("I checked: nothing was paid."), cause=TimeoutError()),
    ],
    ids=lambda error: type(error).__name__,
)
def test_the_tools_own_mistake_is_an_error_result_and_never_opens_the_breaker(error, sqlite):
    pay, calls = paying(error)
    agent = react(one_call_model("pay"), [pay], db=sqlite)

    assert [results(agent.run("Go.").state)[0]["type"] for _ in range(4)] == [type(error).__name__] * 4
    assert len(calls) == 4


def test_a_gateways_timeout_over_xml_rpc_is_no_answer():
    assert got_no_answer(xmlrpc.client.ProtocolError("erp/xmlrpc", 504, "Gateway Timeout", {}))


def time_out(*_):
    """Pay."""
    raise ToolException("It failed.") from TimeoutError()


class Pay(BaseTool):
    name: str = "pay"
    description: str = "Pay."
    calls: int = 0

    def _run(self):
        self.calls += 1
        time_out()


@pytest.mark.parametrize("handler", [True, "It failed.", str])
def test_a_langchain_tools_own_handler_hides_a_lost_answer_only_where_nothing_is_at_stake(handler, sqlite):
    theirs = StructuredTool.from_function(
        lambda: time_out(), name="pay", description="Pay.", handle_tool_error=handler
    )
    run = react(one_call_model("pay"), [theirs], db=sqlite).run("Go.")
    assert [request.type for request in run.pending] == ["unknown_outcome"]

    agent = create_agent(one_call_model("pay"), [theirs], db=sqlite)
    with pytest.raises(ToolException):
        agent.run("Go.", thread_id="t")
    assert [request.type for request in agent.resume("t").pending] == ["unknown_outcome"]

    read = react(one_call_model("pay"), [tool(theirs, effect="read")], db=sqlite)
    for agent in (read, create_agent(one_call_model("pay"), [theirs])):
        assert agent.run("Go.").state["messages"][2].text == "It failed."


@pytest.mark.parametrize(("handler", "said"), [(True, "Declined."), ("No.", "No."), (lambda _: "Oh.", "Oh.")])
def test_that_handler_still_answers_for_a_write_that_was_refused(handler, said, sqlite):
    def pay():
        """Pay."""
        raise ToolException("Declined.")

    agent = react(
        one_call_model("pay"), [StructuredTool.from_function(pay, handle_tool_error=handler)], db=sqlite
    )

    assert results(agent.run("Go.").state) == [said]


def test_a_subclass_with_a_handler_goes_to_a_person_and_keeps_its_state(sqlite):
    run = react(one_call_model("pay"), [pay := Pay(handle_tool_error=True)], db=sqlite).run("Go.")

    assert ([r.type for r in run.pending], pay.calls, pay.handle_tool_error) == (["unknown_outcome"], 1, True)


def lazily():
    """Pay."""
    return {"sent": [map(time_out, "ab")]}


async def lazily_async():
    """Pay."""
    return lazily()


@pytest.mark.parametrize("given", [lazily, lazily_async, StructuredTool.from_function(lazily)])
def test_a_lost_answer_in_a_generator_inside_the_result_goes_to_a_person(given, sqlite):
    run = react(one_call_model("pay"), [tool(given, name="pay")], db=sqlite).run("Go.")

    assert [request.type for request in run.pending] == ["unknown_outcome"]
