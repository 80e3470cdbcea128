"""Runs the `edgec` command inside the test's own process."""

from click.testing import CliRunner, Result

from edgec.cli import main


def edgec(*words: object, status: int = 0) -> Result:
    """The result has `.stdout` and `.stderr`. A traceback, or another exit status, fails the test."""
    result = CliRunner().invoke(main, [str(word) for word in words], prog_name="edgec", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
