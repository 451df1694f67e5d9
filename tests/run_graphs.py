"""Read a stored run's graph. Nothing else orders the steps where they run in parallel."""

import json

_UPSTREAM_STEPS = """
    import json
    from zenml.client import Client
    steps = Client().get_pipeline_run("%s").steps
    print(json.dumps({name: step.spec.upstream_steps for name, step in steps.items()}))
"""


def steps_before(project, summary):
    """Return, for each step of the run, all steps that must pass before it starts."""
    upstream = json.loads(project.python(_UPSTREAM_STEPS % summary["run_id"]))

    def ancestors(step):
        return set(upstream[step]).union(*map(ancestors, upstream[step]))

    return {step: ancestors(step) for step in upstream}
