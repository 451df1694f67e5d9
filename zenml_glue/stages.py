"""The stages in which a version is deployed. The command line needs them before it loads ZenML."""

STAGES = ("staging", "production")


def default_stages(configured: str | None) -> list[str]:
    """Return the stages in which a command without `--version` looks for a version, in order."""
    return list(dict.fromkeys(filter(None, [configured, "production"])))
