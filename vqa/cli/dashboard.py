"""vqa-dashboard: add a ready-made view of this project's runs to a W&B project."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence

EXAMPLES = """examples:
  vqa-dashboard my-team
  vqa-dashboard my-team --project vqa --group memvqa_table2
"""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="vqa-dashboard",
        description="Save a Weights & Biases workspace with panels for runs trained with logger=wandb.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("entity", help="the W&B team or user that owns the project")
    parser.add_argument("--project", default="vqa", help="as logger.project (default: %(default)s)")
    parser.add_argument("--group", help="show only this sweep: the name of its folder")
    arguments = parser.parse_args(argv)
    if importlib.util.find_spec("wandb_workspaces") is None:
        sys.exit(
            'vqa-dashboard needs wandb-workspaces. In a clone of the project, run: pip install ".[dashboard]"'
        )

    from vqa.reporting.wandb_dashboard import build_dashboard
    from vqa.reporting.wandb_run import LOG_IN, logged_in

    dashboard = build_dashboard(arguments.entity, arguments.project, arguments.group)
    try:
        if not logged_in():
            sys.exit(f"{LOG_IN}. A dashboard lives on the server; offline, use vqa-report.")
        address = dashboard.save().url
    except Exception as error:  # the server's refusals come as a private class that is no `wandb.Error`
        sys.exit(
            f"Weights & Biases did not save the dashboard: {str(error).strip()}\n"
            f"The project {arguments.entity}/{arguments.project} must exist, and your login must be able to "
            "write to it. A first run with logger=wandb creates it."
        )
    print(address)
