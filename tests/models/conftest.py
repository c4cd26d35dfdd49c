import pytest


@pytest.fixture
def cloud_environment(api, monkeypatch):
    """Sets a token and a base URL, so that no SDK searches for cloud credentials."""
    environment = {
        "ANTHROPIC_VERTEX_BASE_URL": f"{api.url}/v1",
        "ANTHROPIC_VERTEX_PROJECT_ID": "project",
        "ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {api.key}",
        "ANTHROPIC_BEDROCK_BASE_URL": api.url,
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{api.url}/anthropic",
        "AWS_BEARER_TOKEN_BEDROCK": api.key,
        "AWS_REGION": "us-east-1",
    }
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
