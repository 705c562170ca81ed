import pytest

from tests.cli.command import chatshim


@pytest.mark.parametrize("command", [(), ("serve",), ("explain",), ("check",), ("schema",)])
def test_each_command_has_help(command):
    ran = chatshim(*command, "--help")
    assert (ran.code, "Usage" in ran.out) == (0, True)
