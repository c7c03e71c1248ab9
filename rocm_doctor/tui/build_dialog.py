"""This machine's place in the compatibility matrix, as a table."""

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import DataTable, Static

from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.text import printable
from rocm_doctor.core.versions import series
from rocm_doctor.reports.lines import MARKS
from rocm_doctor.tui.dialogs import Dialog
from rocm_doctor.tui.widgets import plain
from rocm_doctor.wheels.choice.build_table import matrix


def _mark(holds: bool | None) -> Text:
    mark, style = {True: (MARKS["ok"], "green"), False: (MARKS["error"], "red"), None: ("?", "dim")}[holds]
    return Text(mark, style, justify="center")


class MatrixDialog(Dialog[None]):
    def __init__(self, case: Case) -> None:
        super().__init__(_("Builds of torch against this machine"))
        self.case, self.rows = case, matrix(case)

    def body(self) -> ComposeResult:
        case, torch = self.case, self.case.snapshot.torch
        if not self.rows:
            yield Static(plain(_("No AMD GPU is known, so there is nothing to compare.")))
            return
        if torch and not any(row.installed for row in self.rows):
            yield Static(
                plain(_("The installed {version} is not in this table.").format(version=torch.version), "info")
            )
        table: DataTable[Text] = DataTable(cursor_type="row", zebra_stripes=True)
        targets = " ".join(sorted({gpu.gfx for gpu in case.training_gpus if gpu.gfx}))
        driver = f"{_('Driver')} {case.driver_release or '?'}"
        headers = ("torch", targets, driver, f"Python {series(case.snapshot.python.version)}", "")
        table.add_columns(*(Text(printable(header)) for header in headers))
        for row in self.rows:
            roles = [text for text, holds in ((_("installed"), row.installed), (_("best"), row.chosen)) if holds]
            name = Text(printable(row.torch), "bold" if roles else "" if row.usable else "dim")
            role = Text("◀ " + ", ".join(roles) if roles else "", "bold")
            table.add_row(name, _mark(row.kernels), _mark(row.driver), _mark(row.python), role)
        yield table
        yield Static(id="remark")

    def on_mount(self) -> None:
        for table in self.query(DataTable):
            place = max(range(len(self.rows)), key=lambda index: (self.rows[index].installed, self.rows[index].chosen))
            self.call_after_refresh(table.move_cursor, row=place)

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        row = self.rows[event.cursor_row]
        verdict = _("Usable") if row.usable else _("Ruled out")
        self.query_one("#remark", Static).update(plain(": ".join(filter(None, [verdict, row.remark]))))
