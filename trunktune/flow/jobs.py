"""The list of an evaluation's jobs, which both pipelines, Python, `promote` and `plan` share."""

from collections.abc import Iterable

from trunktune.config import Config, RivalConfig, Section, Split, SuiteRule, without_price
from trunktune.contenders.contender import BASE, CANDIDATE, CONSTANT, Contender, Role
from trunktune.contenders.rivals import Rival, rival_for
from trunktune.flow.derived import suites_of

BASE_STEP = "evaluate_base"
CANDIDATE_STEP = "evaluate_tuned"
DEPLOYED_STEP = "evaluate_incumbent"
FALLBACK_VALIDATION_STEP = "validate_fallback"
CANDIDATE_VALIDATION_STEP = "validate_tuned"


class Suite(Section):
    name: str
    rule: SuiteRule


class Job(Section):
    """One contender on a split, or on the cases of a `suite`.

    A job is a parameter of its step, so it holds nothing that would not change its answers.
    """

    step: str
    """Jobs of one step run together. In a pipeline, this is the step's name."""
    contender: Contender
    rival_config: RivalConfig | None = None
    suite: Suite | None = None
    split: Split = "test"
    """A cascade's threshold is chosen on the validation split."""

    @property
    def rival(self) -> Rival | None:
        return rival_for(self.contender.name, self.rival_config) if self.rival_config else None


def rival_step(name: str) -> str:
    return f"rival_{name}"


def list_jobs(config: Config, deployed: Iterable[Contender] = ()) -> list[Job]:
    """Return every job that a verdict on the candidate needs, in the order in which they run.

    The rivals and the base model come first, so that their errors show before any training.
    """
    deployed = list(deployed)
    jobs = [
        Job(
            step=rival_step(name),
            contender=Contender(name=name, role=Role.RIVAL),
            rival_config=without_price(rival),
        )
        for name, rival in config.evaluation.rivals.items()
    ]
    serving = config.serving
    chooses_threshold = serving.fallback is not None and serving.min_confidence is None
    if chooses_threshold:
        (tested,) = (job for job in jobs if job.contender.name == serving.fallback)
        changes = {"step": FALLBACK_VALIDATION_STEP, "split": "validation"}
        jobs.append(tested.model_copy(update=changes))
    jobs.append(Job(step=BASE_STEP, contender=BASE))
    # The constant baseline follows the candidate, because it is chosen with that one's answers.
    jobs += [Job(step=CANDIDATE_STEP, contender=contender) for contender in (CANDIDATE, CONSTANT)]
    if chooses_threshold:
        jobs.append(Job(step=CANDIDATE_VALIDATION_STEP, contender=CANDIDATE, split="validation"))
    jobs += [Job(step=DEPLOYED_STEP, contender=contender) for contender in deployed]
    for name, suite_config in suites_of(config).items():
        suite = Suite(name=name, rule=suite_config.only(SuiteRule))
        contenders = [CANDIDATE] if suite.rule.max_drop is None else [CANDIDATE, BASE, *deployed]
        jobs += [Job(step=f"suite_{name}", contender=each, suite=suite) for each in contenders]
    return jobs


def jobs_by_step(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    steps: dict[str, list[Job]] = {}
    for job in jobs:
        steps.setdefault(job.step, []).append(job)
    return steps
