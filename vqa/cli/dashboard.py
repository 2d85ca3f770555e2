"""vqa-dashboard: add a ready-made view of this project's runs to a W&B project."""

import argparse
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

    import wandb

    from vqa.reporting.wandb_dashboard import build_dashboard
    from vqa.reporting.wandb_run import LOG_IN, logged_in

    try:
        if not logged_in():
            sys.exit(f"{LOG_IN}. A dashboard lives on the server; offline, use vqa-report.")
        print(build_dashboard(arguments.entity, arguments.project, arguments.group).save().url)
    except wandb.Error as error:
        sys.exit(f"Weights & Biases did not save the dashboard: {error}")
