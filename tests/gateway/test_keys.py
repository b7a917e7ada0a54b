"""Managed keys, teams and the admin API."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from gateway.helpers import (
    KEY,
    build_config,
    build_request_body,
    get_error,
    run_serve_command,
    wait_until,
)

from toolwire.cli import main
from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.errors import UsageError
from toolwire.gateway import create_app
from toolwire.gateway.config import read_config
from toolwire.gateway.keys import KeyStore
from toolwire.gateway.ledger import key_poller
from toolwire.gateway.ledger.writer import Ledger
from toolwire.testing import ScriptedServer

ADMIN_KEY = "sk-of-the-administrator"
ADMIN_SETTING = 'admin_key_env = "ADMIN_KEY"'
TEAM_TABLE = "[teams.finance]\nmonthly_cap = 1.05"


@pytest.fixture(autouse=True)
def set_admin_key(monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", ADMIN_KEY)


@pytest.fixture
def run_keys_command(config, capsys):
    def run_keys_command(*arguments):
        assert main(["keys", *arguments, "--config", str(config), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_keys_command


def call_admin_api(gateway, method, path="", body=None, key=ADMIN_KEY):
    headers = {"authorization": f"Bearer {key}"}
    url = f"{gateway.url}/admin/keys{path}"
    content = body if isinstance(body, bytes) else json.dumps(body)
    with httpx2.Client(trust_env=False) as client:
        return client.request(method, url, content=content, headers=headers)


def create_key(gateway, name, **settings):
    response = call_admin_api(gateway, "POST", body={"name": name, **settings})
    assert response.status_code == 201, response.text
    return response.json()["key"]


def send_prompt(gateway, key, model="chat", **fields):
    return gateway.post("chat", build_request_body("chat", model, **fields), key=key)


def wait_for_status(gateway, key, status):
    wait_until(lambda: gateway.get("/v1/models", key=key).status_code == status)


def test_keys_command_changes_apply_to_running_gateway(start_gateway, run_keys_command, config):
    gateway = start_gateway("Hi", repeat=True)
    token = run_keys_command("create", "app", "--models", "chat", "--monthly-cap", "5")["key"]
    wait_for_status(gateway, token, 200)
    assert send_prompt(gateway, token).is_success
    assert send_prompt(gateway, token, "messages").status_code == 403
    updated = run_keys_command("update", "app", "--all-models", "--requests-per-minute", "1")
    assert (updated["models"], updated["monthly_cap"], "key" in updated) == (None, "5", False)
    wait_until(lambda: send_prompt(gateway, token, "messages").is_success)
    assert send_prompt(gateway, token).status_code == 429
    run_keys_command("revoke", "app")
    wait_for_status(gateway, token, 401)
    assert gateway.send_prompt().is_success
    keys = run_keys_command("list", "--all")["keys"]
    assert [(key["name"], key["status"]) for key in keys] == [
        ("team", "active"),
        ("app", "revoked"),
    ]
    assert all(token.encode() not in path.read_bytes() for path in config.parent.glob("ledger*"))


def test_keys_create_prints_only_secret_to_stdout(capsys):
    assert main(["keys", "create", "app"]) == 0
    [token] = capsys.readouterr().out.splitlines()
    assert main(["keys", "list"]) == 0
    table = capsys.readouterr().out
    assert token.startswith("tw-")
    assert token not in table
    assert table.splitlines()[1].split()[:3] == ["app", "ledger", "active"]


def test_gateway_without_keys_stays_closed_after_last_revocation(start_gateway, run_keys_command):
    gateway = start_gateway(key=None)
    assert gateway.get("/v1/models", key=None).is_success
    token = run_keys_command("create", "app")["key"]
    wait_for_status(gateway, None, 401)
    run_keys_command("revoke", "app")
    wait_for_status(gateway, token, 401)
    assert gateway.get("/v1/models", key=None).status_code == 401
    assert start_gateway(key=None).get("/v1/models", key=None).status_code == 401


def test_first_request_sees_revocation_since_app_creation(start_gateway, run_keys_command):
    start_gateway()
    token = run_keys_command("create", "app")["key"]
    gateway = start_gateway()
    run_keys_command("revoke", "app")
    assert gateway.get("/v1/models", key=token).status_code == 401


def test_key_id_is_stable_and_differs_for_reused_name(config, run_keys_command, monkeypatch):
    def get_key_id(token):
        settings = read_config(config)
        key_store = KeyStore(settings, Ledger(settings.get_ledger_address()))
        return key_store.find_key(token.encode()).id

    config.write_text('[keys.team]\nkey_env = "TEAM_KEY"', encoding="utf-8")
    token = run_keys_command("create", "app")["key"]
    ids = [get_key_id(token), get_key_id(KEY)]
    run_keys_command("update", "app", "--monthly-cap", "1")
    assert [get_key_id(token), get_key_id(KEY)] == ids
    run_keys_command("revoke", "app")
    monkeypatch.setenv("TEAM_KEY", "sk-replaced")
    ids += [get_key_id(run_keys_command("create", "app")["key"]), get_key_id("sk-replaced")]
    assert len(set(ids)) == 4


def test_expired_key_returns_401_until_extended(start_gateway):
    gateway = start_gateway(top_level=ADMIN_SETTING)
    token = create_key(gateway, "app", expires="1s")
    wait_for_status(gateway, token, 401)
    assert get_error(gateway.get("/v1/models", key=token))[1] == "The key has expired."
    assert call_admin_api(gateway, "GET", "/app").json()["status"] == "expired"
    response = call_admin_api(gateway, "PATCH", "/app", {"expires": "2900-01-01T02:00+02:00"})
    assert response.json()["expires"] == "2900-01-01T00:00:00Z"
    assert gateway.get("/v1/models", key=token).is_success


def test_admin_api_without_setting_returns_404(start_gateway):
    for key in ("", None):
        assert call_admin_api(start_gateway(key=key), "GET", key=KEY).status_code == 404


def test_admin_and_client_credentials_are_separate(start_gateway):
    gateway = start_gateway(top_level=ADMIN_SETTING)
    for token in (KEY, create_key(gateway, "app")):
        assert call_admin_api(gateway, "GET", key=token).status_code == 401
    assert send_prompt(gateway, ADMIN_KEY).status_code == 401


@pytest.mark.parametrize(("value", "cause"), [("short", "16 characters"), (KEY, "same value")])
def test_weak_admin_key_is_rejected(start_gateway, monkeypatch, value, cause):
    monkeypatch.setenv("ADMIN_KEY", value)
    with pytest.raises(UsageError, match=cause):
        start_gateway(top_level=ADMIN_SETTING)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not valid JSON"),
        ([], 400, "JSON object"),
        ({}, 400, "name must"),
        ({"name": "a/b"}, 400, "name must"),
        ({"name": "team"}, 409, "already exists"),
        ({"name": "a", "cap": None}, 400, "cap is not a setting"),
        ({"name": "a", "keys": {"b": {}}}, 400, "keys is not a setting"),
        ({"name": "a", "monthly_cap": -1}, 400, "monthly_cap must"),
        ({"name": "a", "monthly_cap": 1e30}, 400, "monthly_cap must"),
        ({"name": "a", "requests_per_minute": 0}, 400, "requests_per_minute"),
        ({"name": "a", "models": "chat"}, 400, "models"),
        ({"name": "a", "models": ["chta"]}, 400, 'Did you mean "chat"'),
        ({"name": "a", "team": "finanse"}, 400, 'Did you mean "finance"'),
        ({"name": "a", "expires": "2020-01-01"}, 400, "in the future"),
        ({"name": "a", "expires": 5}, 400, "expires must"),
        ({"name": "a", "expires": "9" * 30 + "d"}, 400, "expires must"),
    ],
)
def test_admin_create_with_invalid_body_names_cause(start_gateway, body, status, cause):
    gateway = start_gateway(top_level=ADMIN_SETTING, extra_tables=TEAM_TABLE)
    actual_status, message = get_error(call_admin_api(gateway, "POST", body=body))
    assert (actual_status, cause in message) == (status, True), message
    assert len(call_admin_api(gateway, "GET").json()["data"]) == 1


def test_admin_revoke_of_unknown_or_config_key_fails(start_gateway):
    gateway = start_gateway(top_level=ADMIN_SETTING)
    statuses = [call_admin_api(gateway, "DELETE", path).status_code for path in ("/a", "/team", "")]
    assert statuses == [404, 409, 405]


def test_key_of_removed_team_returns_403(start_gateway):
    gateway = start_gateway(top_level=ADMIN_SETTING, extra_tables=TEAM_TABLE)
    token = create_key(gateway, "app", team="finance")
    assert send_prompt(start_gateway(), token).json()["error"]["code"] == "team_not_configured"


def test_team_cap_holds_across_replicas(config, stack, ledger_setting, capsys):
    release = threading.Event()

    def reply_after_release(request):
        release.wait(30)
        return Reply(Message("assistant", [Text("Hi")]), usage=Usage(10, request.max_tokens))

    upstream = stack.enter_context(ScriptedServer(reply_after_release, repeat=True))
    top_level = f"{ledger_setting}\n{ADMIN_SETTING}"
    text = build_config(upstream, top_level, key='team = "finance"', extra_tables=TEAM_TABLE)
    config.write_text(text, encoding="utf-8")
    replicas = [stack.enter_context(run_serve_command(config)) for _ in range(2)]
    tokens = [KEY, *(create_key(replicas[0], name, team="finance") for name in "ab")]
    wait_for_status(replicas[1], tokens[2], 200)
    with ThreadPoolExecutor(30) as pool:
        futures = [
            pool.submit(send_prompt, replicas[index % 2], tokens[index % 3], max_tokens=100_000)
            for index in range(30)
        ]
        wait_until(lambda: sum(future.done() for future in futures) == 25)
        release.set()
    assert sorted(future.result().status_code for future in futures) == [200] * 5 + [429] * 25

    def read_team_usage():
        main(["usage", "--config", str(config), "--by", "team", "--team", "finance", "--json"])
        rows = json.loads(capsys.readouterr().out)["usage"]
        return [(row["team"], row["requests"], row["cost"]) for row in rows]

    wait_until(lambda: read_team_usage() == [("finance", 30, "1.00005")])
    message = get_error(send_prompt(replicas[1], tokens[1], max_tokens=100_000))[1]
    assert 'the team "finance" has $0.04995 left' in message
    assert call_admin_api(replicas[0], "DELETE", "/a").json()["status"] == "revoked"
    wait_for_status(replicas[1], tokens[1], 401)


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_setting(request, monkeypatch):
    if request.param == "sqlite":
        return 'ledger = "ledger.sqlite3"'
    monkeypatch.setenv("LEDGER_URL", request.getfixturevalue("postgres_url"))
    return 'ledger_env = "LEDGER_URL"'


def test_database_outage_fails_health_and_managed_keys(
    start_gateway, postgres_cluster, postgres_url, monkeypatch
):
    monkeypatch.setenv("LEDGER_URL", postgres_url)
    gateway = start_gateway(top_level=f'ledger_env = "LEDGER_URL"\n{ADMIN_SETTING}')
    token = create_key(gateway, "app")
    postgres_cluster.stop_server()
    try:
        wait_until(lambda: gateway.get("/health").json()["ledger"] == "failing")
        assert gateway.get("/v1/models", key=token).is_success
        monkeypatch.setattr(key_poller, "MAX_STALENESS_SECONDS", 1)
        wait_for_status(gateway, token, 503)
        assert gateway.get("/v1/models").is_success
        assert call_admin_api(gateway, "DELETE", "/app").status_code == 503
    finally:
        postgres_cluster.start_server()
    wait_for_status(gateway, token, 200)
    assert gateway.get("/health").json()["ledger"] == "ok"


def test_restricted_key_reads_only_own_metrics(start_gateway):
    gateway = start_gateway("Hi", repeat=True, top_level=ADMIN_SETTING, key='models = ["chat"]')
    token = create_key(gateway, "app")
    for key, model in [(KEY, "chat"), (token, "chat"), (token, "messages")]:
        assert send_prompt(gateway, key, model).is_success
    own, managed, total = (gateway.get("/metrics", key=key).text for key in (KEY, token, ADMIN_KEY))
    assert "messages" not in own
    assert all('model="chat",outcome="ok"} 1.0' in text for text in (own, managed))
    assert 'model="chat",outcome="ok"} 2.0' in total


def test_hidden_and_unknown_models_return_same_error(start_gateway):
    gateway = start_gateway(key='models = ["chat"]')
    for send in (lambda x: gateway.send_prompt(model=x), lambda x: gateway.get(f"/v1/models/{x}")):
        hidden, unknown = send("messages"), send("absent")
        assert hidden.status_code == unknown.status_code == 403
        assert hidden.text.replace("messages", "absent") == unknown.text


@pytest.mark.parametrize("content", [b"", b" \n", b"# [keys.app]\n", b"\xef\xbb\xbf"])
def test_empty_config_is_rejected(config, content):
    config.write_bytes(content)
    with pytest.raises(UsageError, match="has no settings"):
        create_app(config)


@pytest.mark.parametrize(("value", "expected"), [("True", 2), ("1", 2), ("false", 1)])
def test_admin_list_accepts_boolean_spellings(start_gateway, value, expected):
    gateway = start_gateway(top_level=ADMIN_SETTING)
    create_key(gateway, "app")
    call_admin_api(gateway, "DELETE", "/app")
    assert len(call_admin_api(gateway, "GET", f"?all={value}").json()["data"]) == expected
    assert call_admin_api(gateway, "GET", "?all=maybe").status_code == 400


def test_admin_misspelled_expiry_suggests_expires(start_gateway):
    gateway = start_gateway(top_level=ADMIN_SETTING)
    response = call_admin_api(gateway, "POST", body={"name": "app", "expires_at": "30d"})
    assert get_error(response) == (
        400,
        'expires_at is not a setting. Did you mean "expires"?',
    )


def test_keys_command_without_config_names_default_ledger(capsys):
    assert main(["keys", "create", "app"]) == 0
    assert "ledger.sqlite3" in capsys.readouterr().err
