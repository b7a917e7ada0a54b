"""Creates one virtual environment per compared library, in the user cache directory."""

import os
import subprocess
import venv

from toolwire._util.paths import get_cache_directory

DISABLE_TELEMETRY_ENV = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def get_peer_python(name, *requirements):
    """Return the interpreter of environment `name`, installing `requirements` if necessary."""
    environment_directory = get_cache_directory() / "benchmarks" / name
    python = environment_directory / ("Scripts" if os.name == "nt" else "bin") / "python"
    requirements_path = environment_directory / "requirements.txt"
    if not requirements_path.exists() or requirements_path.read_text(
        encoding="utf-8"
    ).split() != list(requirements):
        venv.create(environment_directory, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        requirements_path.write_text("\n".join(requirements), encoding="utf-8")
    return python
