"""Config errors name the invalid setting."""

import re
from pathlib import Path

import pytest

from toolwire.cli import main
from toolwire.errors import UsageError
from toolwire.gateway import create_app
from toolwire.gateway.config import read_config

PROVIDER = '[providers.up]\nbase_url = "http://127.0.0.1:9/v1"\n'
MODEL = f'{PROVIDER}[models.m]\nprovider = "up"\n'
KEY = '[keys.a]\nkey_env = "TEAM_KEY"\n'

INVALID_CONFIGS = {
    "strict = 1": "strict: expected `bool`",
    "[provider.up]": 'provider is not a setting. Did you mean "providers"?',
    "providers = 1": "providers: expected `table`",
    "[[models]]": "models: expected `table`",
    '[keys]\nkey_env = "TEAM_KEY"': "keys.key_env must be a table",
    "[providers.up]": "providers.up: needs the setting `base_url`",
    '[providers.up]\nbase_url = "example/v1"': "providers.up: base_url must look like",
    f'{PROVIDER}dialect = "openai"': "providers.up.dialect must be chat, messages or responses",
    f'{PROVIDER}api_key = "sk-secret"': "providers.up.api_key is not a setting. Did you mean",
    f'{PROVIDER}api_key_env = "UNSET_KEY"': "up.api_key_env: the environment variable UNSET_KEY",
    f'{PROVIDER}api_key_env = "sk-secret"': "providers.up.api_key_env must be the name of",
    f"{PROVIDER}timeout = 0": "providers.up.timeout: expected `float` > 0",
    f'{PROVIDER}[models.m]\nprovider = "upp"': (
        'models.m.provider: "upp" is unknown. Did you mean "up"?'
    ),
    f'{PROVIDER}[models.gpt-4.1]\nprovider = "up"': 'needs quotes: [models."gpt-4.1"]',
    '[models.m]\nprovider = "groq"': "GROQ_API_KEY",
    f'{MODEL}fallbacks = ["m"]': 'models.m.fallbacks: "m" is unknown',
    f"{MODEL}price = {{input = 1}}": "models.m.price: needs the setting `output`",
    f"{MODEL}price = {{input = -1, output = 1}}": "models.m.price.input must be an amount",
    f'{MODEL}probe = "absent.json"': "models.m.probe: cannot read",
    f'{MODEL}{KEY}models = ["n"]': 'keys.a.models: "n" is unknown',
    f'{KEY}monthly_cap = "$5"': "keys.a.monthly_cap must be an amount",
    f"{KEY}monthly_cap = 1e30": "keys.a.monthly_cap must be",
    f"{KEY}requests_per_minute = 0": "keys.a.requests_per_minute: expected `int` >= 1",
    f'{KEY}[keys.b]\nkey_env = "TEAM_KEY"': 'keys.b.key_env: the key "a" has the same value',
    '[keys.a]\nkey_env = "UNSET_KEY"': "keys.a.key_env: the environment variable UNSET_KEY",
    'ledger = "mysql://me:sk-secret@127.0.0.1/db"': "path of a file, or a postgresql:// URL",
    'ledger = "gateway.toml"': "file is not a database",
    "[models\n": "line 1",
}


@pytest.mark.parametrize(("text", "expected"), INVALID_CONFIGS.items())
def test_invalid_config_error_names_setting(config, text, expected):
    config.write_text(text, encoding="utf-8")
    with pytest.raises(UsageError) as raised:
        create_app(config)
    assert expected in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def test_config_with_bom_and_crlf_parses_identically(config):
    text = f"# হিসাব\n{MODEL}price = {{input = 0.1, output = 2}}\n{KEY}monthly_cap = 19.99"
    config.write_bytes(text.encode())
    expected = read_config(config)
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_config(config) == expected
    assert str(expected.keys["a"].monthly_cap) == "19.99"
    config.write_bytes(text.encode("utf-16"))
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_config(config)


@pytest.mark.parametrize("name", ["serve", "models", "usage"])
def test_command_with_missing_config_exits_2(name, config, capsys):
    assert main([name, "--config", str(config)]) == 2
    assert "gateway.toml" in capsys.readouterr().err


def test_documented_configs_are_valid(config):
    documentation = (Path(__file__).parents[2] / "docs" / "gateway.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```toml\n(.*?)^```", documentation, re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        config.write_text(example, encoding="utf-8")
        assert main(["models", "--config", str(config)]) == 0
