"""Language models: the interface, and its remote and local implementations."""

from __future__ import annotations

from toolwire.errors import UsageError
from toolwire.models.base import LanguageModel


def resolve_model(model: str | LanguageModel) -> LanguageModel:
    """Return `model` itself, or the model for "local", "local:REPO_OR_FILE" or "PROVIDER:NAME"."""
    if isinstance(model, LanguageModel):
        return model
    if not isinstance(model, str):
        raise UsageError(f"The model must be a string or a Model, got {type(model).__name__}")
    provider, _, source = model.partition(":")
    if provider == "local":
        from toolwire.models.local import LocalModel

        return LocalModel(source or None)
    from toolwire.models.remote import Model

    return Model(model)
