"""The Azure OpenAI, Bedrock and Vertex presets, and the choice of a repository's GGUF file."""

import pytest

from toolwire import Model, UsageError
from toolwire.models.local.weights import select_gguf_file
from toolwire.models.presets import list_configured_presets

ENVIRONMENT = {
    "AZURE_OPENAI_ENDPOINT": "https://acme.openai.azure.com/",
    "AZURE_OPENAI_API_KEY": "azure-key",
    "AWS_REGION": "eu-west-1",
    "AWS_BEARER_TOKEN_BEDROCK": "bedrock-key",
    "GOOGLE_CLOUD_PROJECT": "acme",
    "GOOGLE_CLOUD_LOCATION": "asia-south1",
    "CLOUDSDK_AUTH_ACCESS_TOKEN": "vertex-key",
}
SHARDS = ["m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("AWS_DEFAULT_REGION", "AWS_BEDROCK_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("preset", "expected_url"),
    [
        ("azure", "https://acme.openai.azure.com/openai/v1/responses"),
        ("bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/chat/completions"),
        (
            "vertex",
            "https://asia-south1-aiplatform.googleapis.com/v1/projects/acme/locations/asia-south1"
            "/endpoints/openapi/chat/completions",
        ),
    ],
)
def test_preset_builds_url_and_reads_own_key(preset, expected_url):
    model = Model(f"{preset}:vendor.model-1:0")
    assert (model.url, model.name) == (expected_url, "vendor.model-1:0")
    for candidate in (model, Model("m", base_url=model.base_url)):
        assert candidate.provider == preset
        assert candidate.headers["authorization"] == f"Bearer {preset}-key"


def test_vertex_global_location_has_no_host_prefix(monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "global")
    assert Model("vertex:m").url.startswith("https://aiplatform.googleapis.com/v1/projects/acme/")


@pytest.mark.parametrize("value", ["", "example.test/#"])
@pytest.mark.parametrize(
    ("preset", "variable"),
    [
        ("azure", "AZURE_OPENAI_ENDPOINT"),
        ("bedrock", "AWS_REGION"),
        ("vertex", "GOOGLE_CLOUD_PROJECT"),
        ("vertex", "GOOGLE_CLOUD_LOCATION"),
    ],
)
def test_preset_with_missing_or_invalid_setting_names_it(monkeypatch, preset, variable, value):
    assert preset in list_configured_presets()
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=variable):
        Model(f"{preset}:m")
    assert preset not in list_configured_presets()


@pytest.mark.parametrize(
    "base_url",
    [
        "https://other.openai.azure.com/openai/v1",
        "https://resource.openai.azure.com/openai/v1",
        "http://acme.openai.azure.com/openai/v1",
        "https://bedrock-runtime.eu-west-1.amazonaws.com.example.test/v1",
    ],
)
def test_preset_key_is_not_used_for_another_origin(base_url):
    assert "authorization" not in Model("m", base_url=base_url).headers


@pytest.mark.parametrize("name", ["m-imatrix.gguf", "MMPROJ-F16.gguf", "m-calibration.gguf"])
def test_select_gguf_file_with_only_split_weights_raises(name):
    with pytest.raises(UsageError, match="split"):
        select_gguf_file([*SHARDS, name], None)


def test_select_gguf_file_accepts_model_quantized_with_imatrix():
    filenames = [*SHARDS, "m-imatrix.gguf", "m-IQ2_XS-imatrix.gguf"]
    assert select_gguf_file(filenames, None) == "m-IQ2_XS-imatrix.gguf"
