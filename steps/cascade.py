"""The steps that only a run with `serving.fallback` has, besides its jobs on validation data."""

from typing import Annotated

from zenml import step

from materializers.models import CascadeMaterializer
from trunktune.config import EvaluationSettings, ModelSource, RivalConfig, TemplateConfig
from trunktune.data.prompts import Prompts
from trunktune.models.cascade import Cascade
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokens import Tokens
from trunktune.reports.report import Report
from zenml_glue.caching import CACHE_POLICY


@step(cache_policy=CACHE_POLICY)
def check_cascade(tokens: Tokens, start: TunedModel | None, base_model: ModelSource) -> None:
    from trunktune.flow.cascade import check_validation_records

    check_validation_records(tokens, base_model, start)


@step(cache_policy=CACHE_POLICY, output_materializers=CascadeMaterializer)
def store_cascade(
    report: Report,
    prompts: Prompts,
    rival: RivalConfig,
    template: TemplateConfig,
    settings: EvaluationSettings,
) -> Annotated[Cascade, "cascade"]:
    from trunktune.flow.cascade import build_cascade

    found = report.manifest.cascade
    assert found
    return build_cascade(found.threshold, found.fallback, rival, prompts, template.system, settings)
