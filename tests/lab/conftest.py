from types import SimpleNamespace

import pytest

from toolwire.cli import main


@pytest.fixture
def run_command(capsys, monkeypatch, tmp_path):
    """Run `toolwire` in the test's temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments):
        code = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run_main
