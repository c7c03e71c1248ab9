from pathlib import Path

import click

from rocm_doctor.cli import options, output


@options.command("rocm-doctor diff before.json after.json")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@options.tables_option
@options.json_option
def diff(a: Path, b: Path, tables: Path | None, as_json: bool) -> None:
    """Compare two snapshots: two machines, or one before and after."""
    from rocm_doctor.core.text import shell
    from rocm_doctor.machine.comparison import compare, comparison_lines
    from rocm_doctor.machine.diagnosis import Request, diagnose
    from rocm_doctor.reports.lines import Line, next_line

    comparison = compare(*(diagnose(Request(snapshot_file=path, tables=tables)) for path in (a, b)))
    if as_json:
        output.emit_json(comparison)
    else:
        output.show(comparison_lines(comparison, str(a), str(b)))
        worse = a if comparison.only_in_a and not comparison.only_in_b else b
        output.show([Line(), next_line(shell("rocm-doctor", "check", "--from", str(worse)))])
