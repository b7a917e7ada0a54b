"""Builds the base URLs of Azure OpenAI, Bedrock and Vertex from their environment variables."""

from __future__ import annotations

import os
import re

from toolwire.errors import UsageError

_REGION = r"[a-z]+(-[a-z0-9]+)*"
_AWS_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}


def build_azure_url() -> str:
    """Return the URL of the v1 API of the resource in `AZURE_OPENAI_ENDPOINT`."""
    endpoint = _read_setting(
        ["AZURE_OPENAI_ENDPOINT"],
        "Azure OpenAI resource",
        r"https?://(?![^?#]*/deployments/)[^?#\s]+",
        "https://RESOURCE.openai.azure.com",
    )
    return re.sub(r"(/openai(/v1)?)?/*$", "", endpoint) + "/openai/v1"


def build_bedrock_url() -> str:
    """Return the OpenAI-compatible URL of Bedrock Runtime in the configured region."""
    region = _read_setting(["AWS_REGION", "AWS_DEFAULT_REGION"], "AWS region", _REGION, "us-east-1")
    domain = _AWS_DOMAINS.get(region.partition("-")[0], "amazonaws.com")
    return f"https://bedrock-runtime.{region}.{domain}/openai/v1"


def build_vertex_url() -> str:
    """Return the OpenAI-compatible URL of Vertex AI for the configured project and location."""
    project = _read_setting(
        ["GOOGLE_CLOUD_PROJECT"], "Google Cloud project", r"[a-z0-9][a-z0-9.:-]*", "my-project"
    )
    # There is no default, because the location determines where data is processed.
    location = _read_setting(["GOOGLE_CLOUD_LOCATION"], "Vertex AI region", _REGION, "global")
    if location == "global":
        host = "aiplatform.googleapis.com"
    elif location in ("us", "eu"):
        host = f"aiplatform.{location}.rep.googleapis.com"
    else:
        host = f"{location}-aiplatform.googleapis.com"
    return f"https://{host}/v1/projects/{project}/locations/{location}/endpoints/openapi"


def _read_setting(variables: list[str], subject: str, pattern: str, example: str) -> str:
    """Return the first of `variables` that is set. `pattern` keeps it within its URL component."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not re.fullmatch(pattern, value):
                raise UsageError(f"{variable} is not a valid {subject}. An example is {example}.")
            return value
    raise UsageError(
        f"No {subject}: set the {variables[0]} environment variable, for example to {example}."
    )
