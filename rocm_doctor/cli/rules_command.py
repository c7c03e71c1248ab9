from rocm_doctor.cli import options, output
from rocm_doctor.core.i18n import _


@options.command("rocm-doctor rules --json")
@options.json_option
def rules(as_json: bool) -> None:
    """List every finding id. `explain ID` prints the page of one."""
    from rocm_doctor.reports.lines import LAYER_NAMES, Line, next_line, paragraph
    from rocm_doctor.rules.pages import pages

    if as_json:
        output.emit_json({"schema": 1, "rules": list(pages().values())})
        return
    for layer, name in LAYER_NAMES.items():
        output.say(_(name), "strong")
        for page in pages().values():
            if page.layer == layer:
                output.show(paragraph(f"- {page.id}: {_(page.title)}", "  "))
    output.show([Line(), next_line("rocm-doctor explain ID")])
