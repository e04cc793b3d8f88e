"""What Databricks asks for and other MLflow stores do not."""

from rlplat.errors import Refusal


def check_experiment(uri: str, name: str) -> None:
    """Refuses a name that the store at `uri` would turn down, so that no run goes unrecorded."""
    if uri.startswith("databricks") and not name.startswith("/"):
        raise Refusal(
            f"Databricks names an experiment by its path in the workspace, and {name} is no path.\n"
            f"Try tracking.experiment=/Users/YOUR_LOGIN/{name}."
        )
