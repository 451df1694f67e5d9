"""The steps that compare the candidate with the deployed versions, and promote it if it wins."""

from typing import Annotated, Any

from zenml import get_step_context, step

from materializers.results import ReportMaterializer
from trunktune.config import CascadeSettings, EvaluationSettings, Price, PromotionConfig
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.predictions import Predictions, unbundle
from trunktune.reports.report import Report
from zenml_glue.caching import CACHE_POLICY
from zenml_glue.promotion import Promotion
from zenml_glue.registry import (
    StagedVersion,
    as_deployed_version,
    count_models_tested_on,
    find_deployed_versions,
    find_version,
    local_lock,
)
from zenml_glue.this_run import manifest_of_the_candidate
from zenml_glue.training_watcher import remove_checkpoints


@step(enable_cache=False)
def find_incumbent(
    tuned: Predictions,
    stage: str | None,
    model: str | None = None,
    version: str | None = None,
    against: str | None = None,
) -> tuple[Annotated[StagedVersion, "incumbent"], Annotated[int, "versions_met"]]:
    """Return the deployed versions, and how many models were evaluated on these test items.

    `model` and `version` name a candidate that this run did not train. The version `against`
    takes the place of the deployed ones.
    """
    model = model or get_step_context().model.name
    groups = {row.group for row in tuned.rows()}
    weights = manifest_of_the_candidate().weights_digest
    if against:
        staged = as_deployed_version(find_version(model, against, None))
    else:
        staged = find_deployed_versions(model, stage, version)
    return staged, count_models_tested_on(model, groups, weights)


@step(cache_policy=CACHE_POLICY, output_materializers=ReportMaterializer)
def compare(
    base: Predictions,
    tuned: Predictions,
    incumbent: Predictions,
    versions_met: int,
    rule: PromotionConfig | None,
    seed: int,
    rivals: list[Predictions],
    suites: list[Predictions],
    slices: dict[str, Any] | None,
    judgements: Judgements | None,
    validation: list[Predictions],
    fallback: CascadeSettings | None,
    prices: dict[str, Price],
) -> Annotated[Report, "report"]:
    from trunktune.flow.decide import decide_and_report

    predictions = unbundle([base, tuned, incumbent, *rivals, *suites, *validation])
    columns = slices["columns"] if slices else None
    return decide_and_report(
        predictions, rule, seed, columns, judgements, versions_met, fallback, prices
    )


@step(enable_cache=False)
def promote(
    report: Report, rule: PromotionConfig | None, settings: EvaluationSettings
) -> Annotated[dict[str, Any], "verdict"]:
    remove_checkpoints()
    promotion = Promotion(report, rule.stage if rule else None)
    with local_lock("promotion"):
        staged = find_deployed_versions(promotion.model.name, promotion.stage)
        if promotion.is_outdated_by(staged):
            from zenml_glue.reevaluation import evaluate_again

            promotion.report = evaluate_again(staged)
        promotion.check_is_new(staged)
        promotion.check_rollbacks()
        if promotion.should_promote and rule and rule.export_to:
            from zenml_glue.publishing import export_version

            check = export_version(
                promotion.version,
                rule.export_to,
                settings.device,
                results=promotion.results(),
            )
            promotion.add_export_result(rule.export_to, check.result, check.sentence())
        return promotion.finish()
