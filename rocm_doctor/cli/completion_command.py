import click

from rocm_doctor.cli import options


@options.command("echo 'eval \"$(rocm-doctor completion bash)\"' >> ~/.bashrc")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in this shell."""
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "rocm-doctor", "_ROCM_DOCTOR_COMPLETE", f"{shell}_source")
