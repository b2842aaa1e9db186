"""`python -m vkplan`."""

from vkplan.cli import main

main()
