"""Extracts and runs the Python examples of a documentation page."""

import re
import sys
import types

from toolwire.models.local import LocalModel
from toolwire.models.presets import PRESETS
from toolwire.models.remote import Model
from toolwire.testing import ScriptedModel

PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def extract_examples(markdown):
    """Return the source of each Python code block in `markdown`."""
    return PYTHON_BLOCK.findall(markdown)


def stub_models(monkeypatch):
    """Replace the replies of hosted and local models. Loopback servers still get requests."""
    stub = ScriptedModel("4,221", repeat=True)

    def patch_method(name):
        original = getattr(Model, name)

        def dispatch_request(model, request):
            if "127.0.0.1" in model.url:
                return original(model, request)
            return getattr(stub, name)(request)

        monkeypatch.setattr(Model, name, dispatch_request)

    patch_method("reply")
    patch_method("areply")
    monkeypatch.setattr(LocalModel, "reply", lambda _, request: stub.reply(request))
    for preset in PRESETS.values():
        if preset.key_env:
            monkeypatch.setenv(preset.key_env, "not-a-key")


def run_examples(examples, page_name, monkeypatch, working_directory):
    """Run `examples` in order in one module, since a page's examples share their names."""
    stub_models(monkeypatch)
    monkeypatch.chdir(working_directory)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for number, source in enumerate(examples, 1):
        exec(compile(source, f"{page_name}, example {number}", "exec"), vars(module))
