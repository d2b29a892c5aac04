"""scedbridge doctor"""

import typer

from bridge.cli.printing import print_text


def run_command() -> None:
    """Show what is installed, and how to repair what is not."""
    from bridge.api.doctor import doctor

    components = doctor()
    for each in components:
        failure = ("BROKEN", "red") if each.is_required else ("missing", "yellow")
        status, colour = ("ok", None) if each.is_working else failure
        print_text(f"{status:8}{each.name:12}{each.detail}", colour=colour)
    if not all(each.is_working for each in components if each.is_required):
        print_text("\nModels cannot be fitted until what is broken is repaired.")
        raise typer.Exit(1)
    print_text("\nModels can be fitted.")
