"""Configures each gateway: Messages inbound, Chat upstream, one worker, on loopback."""

import json
import subprocess
import sys

from peers import get_peer_python

from toolwire._util.paths import get_cache_directory

API_KEY = "sk-benchmark-key"
CAPPED_API_KEY = "sk-benchmark-capped-key"
MODELS = ("whole", "burst", "paced")
ENVIRONMENT = {
    "BENCHMARK_KEY": API_KEY,
    "BENCHMARK_CAPPED_KEY": CAPPED_API_KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_TELEMETRY": "False",
    "LITELLM_MODE": "PRODUCTION",
}


def configure_toolwire(working_directory, port, upstream_url):
    """Write Toolwire's configuration and return its command line."""
    models = "".join(
        f'[models."up,{name}"]\nprovider = "up"\nname = "{name}"\n'
        "price = {input = 1, output = 2}\n"
        for name in MODELS
    )
    (working_directory / "gateway.toml").write_text(
        f'ledger = "ledger.sqlite3"\n[providers.up]\nbase_url = "{upstream_url}"\n'
        f'api_key_env = "BENCHMARK_KEY"\n{models}[keys.plain]\nkey_env = "BENCHMARK_KEY"\n'
        '[keys.capped]\nkey_env = "BENCHMARK_CAPPED_KEY"\nmonthly_cap = 1e6\n'
        "requests_per_minute = 1_000_000\n",
        encoding="utf-8",
    )
    return [sys.executable, "-m", "toolwire", "serve", "--config", "gateway.toml", "--port", port]


def configure_llms(working_directory, port, upstream_url):
    """Install @musistudio/llms and return its command line."""
    install_directory = get_cache_directory() / "benchmarks" / "llms"
    package = install_directory / "node_modules" / "@musistudio" / "llms"
    if not package.exists():
        install_directory.mkdir(parents=True, exist_ok=True)
        quiet_flags = ["--no-package-lock", "--no-audit", "--no-fund", "--silent"]
        install_command = [
            "npm",
            "install",
            "--prefix",
            install_directory,
            *quiet_flags,
            "@musistudio/llms@1",
        ]
        subprocess.run(install_command, check=True)
    provider = {
        "name": "up",
        "api_base_url": f"{upstream_url}/chat/completions",
        "api_key": API_KEY,
    }
    config = {"HOST": "127.0.0.1", "PORT": port, "providers": [provider | {"models": MODELS}]}
    # The default logger would record every body and every delta.
    options = json.dumps({"initialConfig": config, "logger": False})
    entry_point = json.dumps(str(package / "dist" / "cjs" / "server.cjs"))
    return ["node", "-e", f"new (require({entry_point}).default)({options}).start()"]


def configure_switchyard(working_directory, port, upstream_url):
    """Install and configure Switchyard and return its command line."""
    python = get_peer_python("switchyard", "nemo-switchyard>=0.3,<0.4")
    routes = "".join(
        f'targets.{name} = {{id = "{name}", llm_client = "up"}}\n'
        f'routes.{name} = {{id = "up,{name}", type = "passthrough", target = "{name}"}}\n'
        for name in MODELS
    )
    client = f'llm_clients.up = {{format = "openai_chat", base_url = "{upstream_url}"}}'
    (working_directory / "routes.toml").write_text(
        f"schema_version = 1\n{client}\n{routes}", encoding="utf-8"
    )
    start = f"server = switchyard_rust.server.Server('routes.toml', {port})"
    return [python, "-c", f"import signal, switchyard_rust.server; {start}; signal.pause()"]


def configure_litellm(working_directory, port, upstream_url):
    """Install and configure LiteLLM and return its command line."""
    python = get_peer_python("litellm", "litellm[proxy]>=1.108,<2")
    models = [
        {
            "model_name": f"up,{name}",
            "litellm_params": {
                "model": f"hosted_vllm/{name}",
                "api_base": upstream_url,
                "api_key": API_KEY,
            },
        }
        for name in MODELS
    ]
    config = {"model_list": models, "general_settings": {"master_key": API_KEY}}
    (working_directory / "litellm.yaml").write_text(json.dumps(config), encoding="utf-8")
    address_flags = ["--host", "127.0.0.1", "--port", port]
    return [python.with_name("litellm"), "--config", "litellm.yaml", *address_flags]


GATEWAY_SETUPS = {
    "toolwire": configure_toolwire,
    "Switchyard": configure_switchyard,
    "@musistudio/llms": configure_llms,
    "LiteLLM": configure_litellm,
}
