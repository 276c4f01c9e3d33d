import pytest

from kwota.cli.commands import controller
from kwota.cli.main import build_app
from kwota.cli.quick_start import plain_controller_flags


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--install --kubeconfig k --config=c --context x",
        "--zap-log-level=2 --feature-gates A=true --log-level warn",
    ],
)
def test_both_parsers_read_the_controllers_flags_alike(flags, monkeypatch):
    args, calls = ["controller", *flags.split()], []
    monkeypatch.setattr(controller, "run_controller", lambda **given: calls.append(given))
    build_app()(args, standalone_mode=False)
    assert calls == [plain_controller_flags(args)]


@pytest.mark.parametrize(
    "line", ["", "top", "controller -h", "controller --config", "controller --inst", "controller x"]
)
def test_help_and_mistakes_are_left_to_the_full_parser(line):
    assert plain_controller_flags(line.split()) is None
