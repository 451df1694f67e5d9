"""Set the candidate against the model in service, and replace that one only on evidence."""

import logging
from typing import Annotated, Any

from zenml import get_step_context, log_metadata, save_artifact, step
from zenml.client import Client

from materializers.results import ReportMaterializer
from steps import registry
from steps.alerts import alert
from steps.caching import cache_policy
from steps.evaluation import answers_of_holder
from steps.publishing import export_version
from steps.registry import Holder
from steps.watching import remove_checkpoints
from trunktune.config import PromotionConfig, Trial
from trunktune.data.prompts import Prompts
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.report import Report, write_report
from trunktune.models.stored import TunedModel

logger = logging.getLogger(__name__)


@step(enable_cache=False)
def find_incumbent(stage: str | None) -> Annotated[Holder, "incumbent"]:
    return registry.holder_of(get_step_context().model.name, stage) if stage else Holder()


@step(cache_policy=cache_policy(), output_materializers=ReportMaterializer)
def compare(
    adapter: TunedModel,
    base: Predictions,
    tuned: Predictions,
    incumbent: Holder,
    incumbents: Predictions,
    rule: PromotionConfig | None,
    seed: int,
) -> Annotated[Report, "report"]:
    answers = {"base": base, "incumbent": incumbents, "tuned": tuned}
    rival = (incumbent.version, incumbent.model()) if incumbent.version else None
    return write_report(adapter, answers, rival, rule or PromotionConfig(), seed)


@step(enable_cache=False)
def promote(
    report: Report,
    adapter: TunedModel,
    prompts: Prompts,
    base: Predictions,
    tuned: Predictions,
    rule: PromotionConfig | None,
    trial: Trial,
) -> Annotated[dict[str, Any], "verdict"]:
    """`prompts`, `base` and `tuned` serve to judge again if another run has taken the stage."""
    remove_checkpoints()
    model = get_step_context().model
    with registry.local_lock("promotion"):
        holder = registry.holder_of(model.name, rule.stage) if rule else Holder()
        if holder.version != report.facts["incumbent"]:
            logger.info("The stage has changed hands during this run, so it is judged again.")
            answers = Predictions.none()
            if holder.version:
                answers = answers_of_holder(holder, prompts, trial)
            report = compare.entrypoint(adapter, base, tuned, holder, answers, rule, trial.seed)
            save_artifact(report, "report", materializer=ReportMaterializer)
        verdict = {"format_version": 1, "promoted": False, **report.facts["verdict"]}
        verdict |= {"stage": rule and rule.stage, "export": None}
        scores = {"metrics": report.facts["metrics"], "verdict": verdict}
        if rule and verdict["better"]:
            if copy := _rolled_back_copy(model.name, rule.stage, adapter):
                verdict["reason"] += f" But it is version {copy} again, which was rolled back."
            else:
                if rule.export_to:  # First, so that a failure leaves the stage as it was.
                    verdict["export"] = _publish(rule.export_to, trial, scores)
                model.set_stage(rule.stage, force=True)
                verdict["promoted"] = True
        # Here, because a cached step would not record them on this version.
        log_metadata(
            metadata=scores | {"weights": adapter.facts["weights_digest"]}, infer_model=True
        )
    log_metadata(metadata=scores, run_id_name_or_prefix=get_step_context().pipeline_run.id)
    outcome = f"is now in {verdict['stage']}" if verdict["promoted"] else "is not promoted"
    alert(f"{verdict['reason']} Version {model.version} of {model.name} {outcome}.")
    return verdict


def _publish(destination: str, trial: Trial, results: dict[str, Any]) -> str:
    version = Client().get_model_version(
        model_version_name_or_number_or_id=get_step_context().model.id
    )
    check = export_version(version, destination, trial.device, results=results)
    return f"Exported to {destination}. {check.sentence()}"


def _rolled_back_copy(name: str, stage: str, adapter: TunedModel) -> str | None:
    for version in registry.rolled_back(registry.versions_of(name), stage):
        if version.run_metadata.get("weights") == adapter.facts["weights_digest"]:
            return version.name
    return None
