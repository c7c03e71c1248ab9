"""The start of the `rocm-doctor` command."""

import atexit
import gc


def main() -> None:
    # Most of what a command allocates is modules, which are never garbage. Searching them takes a tenth of a check.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from rocm_doctor import cli

    cli.main()


if __name__ == "__main__":
    main()
