"""Commands run inside the test's own process, where importing torch again for each would cost more than the work."""

import logging
from importlib import import_module
from unittest import mock

from click.testing import CliRunner


def called(name, *arguments, status=0):
    """Run a command, put back what it sets up, and return its result, which has `stdout` and `stderr`."""
    logger, main = logging.getLogger("posert"), import_module(f"posert.cli.{name}").main
    with mock.patch("signal.signal"), mock.patch.multiple(logger, handlers=[], propagate=True):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
