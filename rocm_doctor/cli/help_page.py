"""`--help`, in the user's language. click's own formatter cannot wrap Chinese."""

import inspect
from collections.abc import Iterator, Sequence

import click

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, wrapped

WIDEST_TERM = 30
HELP_OPTION = N_("Show this page.")


def paragraphs(command: click.Command) -> list[str]:
    return [" ".join(part.split()) for part in inspect.cleandoc(command.help or "").split("\n\n")]


def _table(heading: str, rows: Sequence[tuple[str, str]], width: int) -> Iterator[str]:
    column = 4 + max(len(term) for term, _text in rows if len(term) <= WIDEST_TERM)
    yield from ("", heading)
    for term, text in rows:
        first, *rest = wrapped(" " * column + text, width)
        yield from (f"  {term}", first) if len(term) > WIDEST_TERM else [f"  {term}".ljust(column) + first.lstrip()]
        yield from rest


class TranslatedCommand(click.Command):
    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        return ["-h", "--help"]  # Not the context's: click keeps the option that it made for the first one.

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.is_eager, option.help = False, HELP_OPTION  # So that --lang is read first, wherever it stands.
        return option

    def subcommands(self) -> dict[str, list[tuple[str, str]]]:
        return {}

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = formatter.width
        lines = [_("Usage: {line}").format(line=" ".join([ctx.command_path, *self.collect_usage_pieces(ctx)]))]
        for text in paragraphs(self):
            lines += ["", *wrapped(f"  {_(text)}", width)]
        for heading, commands in self.subcommands().items():
            lines += _table(heading, commands, width)
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        rows = [(record[0], _(option.help or "")) for option in options if (record := option.get_help_record(ctx))]
        lines += _table(_("Options:"), rows, width)
        lines += ["", spelt(Line(_("Example: {command}").format(command=self.epilog), "command"))]
        formatter.write("\n".join(lines))
