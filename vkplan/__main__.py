"""The `vkplan` command, and `python -m vkplan`."""

import sys

from vkplan.installation import NotInstalled, needing_all


def main() -> None:
    try:
        with needing_all("the vkplan command"):
            from vkplan import cli
    except NotInstalled as error:
        sys.exit(f"error: {error}")
    cli.main()


if __name__ == "__main__":
    main()
