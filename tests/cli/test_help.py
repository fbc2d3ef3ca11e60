"""What `--help` prints."""

import pytest
from typer.testing import CliRunner

from bulkhead.cli.main import build


@pytest.mark.parametrize("command", [[], ["plan"], ["sandbox", "up"], ["size", "inference"]], ids=" ".join)
def test_a_flag_is_not_shown_as_taking_a_value(command):
    result = CliRunner().invoke(build(*command[:1]), [*command, "--help"])
    assert result.exit_code == 0
    assert "--help" in result.output
    assert "<bool>" not in result.output
