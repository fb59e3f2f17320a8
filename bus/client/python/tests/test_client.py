import asyncio
import http.server
import json
import threading
import uuid
from decimal import Decimal

import plain_tools
import pytest

import writ
from writ._async_client import CallOptions
from writ.testing import start_writ
from writ.types import Intent


@pytest.fixture(scope="module")
def user(server):
    return server.connect_user("alice")


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture
def start_mock():
    """Starts a server that sends the given (status, body) responses in order. None closes the connection instead."""
    servers = []

    def start(responses):
        requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                requests.append((self.path, self.headers["Authorization"], self.rfile.read(int(self.headers.get("Content-Length", 0)))))
                if response := responses[min(len(requests), len(responses)) - 1]:
                    self.send_response(response[0])
                    self.end_headers()
                    self.wfile.write(response[1].encode())

            do_GET = do_POST  # noqa: N815

        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", requests

    yield start
    for mock_server in servers:
        mock_server.shutdown()
        mock_server.server_close()


def test_call_options_match_the_intent():
    assert set(CallOptions.__annotations__) == set(Intent.__annotations__) - {"tool", "args", "plan", "dry_run"}


def test_client_has_every_method_of_async_client():
    assert {name for name in vars(writ.AsyncClient) if not name.startswith("_")} <= set(vars(writ.Client))


def test_approved_call_runs_once_with_exact_amount(agent, user, key):
    args = {"amount": Decimal("1234567890.12345678901234567891")}
    assert agent.dry_run("transfer", args)["state"] == "awaiting_approval"
    assert agent.find_operation(key) is None
    operation = agent.call("transfer", args, key=key, run=key, turn="1", justification="The invoice is due.")
    assert agent.wait(operation["id"], timeout=0.05)["state"] == "awaiting_approval"
    (request,) = user.list_approvals(run=key)
    assert (request["args"], request["justification"]) == (args, "The invoice is due.")
    user.approve(request["id"])
    assert agent.wait(operation["id"])["result"]["content"][0]["text"] == f"transferred {args['amount']!r}"
    assert agent.call("transfer", args, key=key, run=key, turn="1")["replayed"]
    assert [job["caller"]["subject"] for job in plain_tools.transfer_jobs if job["operation"] == operation["id"]] == ["alice"]


def test_wait_follows_an_edit(agent, user, key):
    operation = agent.call("transfer", {"amount": 9}, key=key)
    successor = user.approve(operation["id"], args={"amount": 4})
    outcome = agent.wait(operation["id"])
    assert (outcome["id"], outcome["state"]) == (successor["id"], "committed")


def test_agent_can_cancel_but_not_approve(agent, key):
    operation = agent.call("transfer", {"amount": 1}, key=key)
    with pytest.raises(writ.RefusalError) as refusal:
        agent.approve(operation["id"])
    assert refusal.value.reason == "not_permitted"
    assert agent.cancel(operation["id"])["reason"] == "cancelled"


def test_operation_id_stays_one_path_segment(agent):
    with pytest.raises(writ.RefusalError, match="no such operation"):
        agent.get_operation("x/../../tools")
    with pytest.raises(ValueError, match="expected the ID"):
        agent.get_operation("..")


def test_delegated_token_is_limited_and_revocable(server, agent, key):
    token = agent.delegate("reader", tools=["echo"], max_calls=1, key=key)
    assert agent.delegate("reader", tools=["echo"], max_calls=1, key=key)["grant"] == token["grant"]
    reader = writ.Client(server.url, token["access_token"])
    assert [tool["name"] for tool in reader.list_tools()] == ["echo"]
    assert [reader.call("echo", {"value": 1})["reason"] for _ in range(2)] == ["", "budget_exhausted"]
    agent.revoke(token["grant"])
    assert reader.call("echo", {"value": 1})["reason"] == "grant_invalid"
    with pytest.raises(writ.RefusalError, match="missing"):
        agent.delegate("reader", tools=["missing"])
    with pytest.raises(writ.RefusalError, match='budget named "usd"'):
        agent.delegate("reader", budgets={"usd": Decimal("1.5")})


@pytest.mark.parametrize("limit", ["tools", "scopes", "objects"])
@pytest.mark.parametrize("value", [[], "echo"])
def test_delegate_refuses_a_limit_that_a_form_would_drop(agent, limit, value):
    with pytest.raises(ValueError, match=limit):
        agent.delegate("reader", **{limit: value})


def test_follow_events_resumes_after_a_cursor(agent, user, key):
    cursor = agent.get_event_cursor()
    operation = agent.call("transfer", {"amount": 2}, key=key, correlation=key)
    waiting = next(event for event in agent.follow_events(after=cursor, correlation=key) if event["state"] == "awaiting_approval")
    user.deny(operation["id"], message="Not today.")
    denied = next(agent.follow_events(after=waiting["cursor"], correlation=key))
    assert (denied["operation"], denied["reason"], denied["message"]) == (operation["id"], "approval_denied", "Not today.")


def test_follow_events_reconnects_after_the_last_complete_message(start_mock):
    streams = ["id: 1\n\n", 'id: 2\ndata: {"message":"a\u2028b"}\n\n: comment\n\nid: 3\ndata: {"mess', 'id: 3\ndata: {"message":"c"}\n\n']
    url, requests = start_mock([(200, stream) for stream in streams])
    events = writ.Client(url, "token").follow_events()
    assert [next(events)["message"], next(events)["message"]] == ["a\u2028b", "c"]
    assert [request[0] for request in requests] == ["/v1/events", "/v1/events?after=1", "/v1/events?after=2"]


def test_retry_resends_the_same_intent_with_a_new_token(start_mock):
    url, requests = start_mock([None, (503, '{"reason":"no_answer","detail":""}'), (429, ""), (200, '{"state":"committed"}')])
    tokens = iter("abcd")
    assert writ.Client(url, lambda: next(tokens)).call("pay", {"n": 1}, key="k")["state"] == "committed"
    assert [request[1] for request in requests] == ["Bearer a", "Bearer b", "Bearer c", "Bearer d"]
    assert [json.loads(request[2]) for request in requests] == [{"tool": "pay", "args": {"n": 1}, "key": "k"}] * 4


def test_retries_end_with_a_transport_error(start_mock):
    url, _ = start_mock([(503, '{"reason":"no_answer","detail":""}')])
    with pytest.raises(writ.TransportError, match="no_answer"):
        writ.Client(url, "token", retry_timeout=0.1).call("pay", key="k")


def test_invalid_token_is_not_echoed(start_mock):
    url, requests = start_mock([None])
    with pytest.raises(ValueError, match="printable ASCII") as error:
        writ.Client(url, "secret\nvalue").list_tools()
    assert "secret" not in str(error.value)
    assert requests == []


def test_async_client_works_on_successive_event_loops(server, plain_worker):
    async def get_token():
        return token

    async def echo_values():
        operations = await asyncio.gather(*(client.call("echo", {"value": {"n": n}}) for n in range(40)))
        return [operation["result"]["structuredContent"]["n"] for operation in operations]

    token = server.run_command("token", "--subject", "alice", "--actor", "assistant")
    client = writ.AsyncClient(server.url, get_token)
    assert asyncio.run(echo_values()) == asyncio.run(echo_values()) == list(range(40))


def test_start_writ_reports_an_invalid_configuration():
    with pytest.raises(RuntimeError, match="upstreamz"), start_writ("upstreamz: {}"):
        pass
