"""`python -m regkit`."""

from regkit.cli.main import run

run()
