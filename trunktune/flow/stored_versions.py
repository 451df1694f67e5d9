"""Set a stored version up to answer today's data at its best."""

from itertools import chain

from trunktune.answers import answer_type_for
from trunktune.config import SPLITS, EvaluationSettings
from trunktune.contenders.local_completer import LocalCompleter, TokenBudget
from trunktune.contenders.local_model import LocalModel
from trunktune.contenders.model import ASSUMED_LONGEST_ANSWER
from trunktune.contenders.reformatting import ReformattedVersion
from trunktune.data.personal.redactor import Redactor
from trunktune.data.prompt_conversion import PromptFormatConverter
from trunktune.data.prompts import Prompts
from trunktune.models.stored import TunedModel
from trunktune.objectives import OBJECTIVES


def stored_completer(
    model: LocalModel,
    stored: TunedModel,
    title: str,
    prompts: Prompts,
    settings: EvaluationSettings,
    is_deployed: bool = False,
    may_guess_format: bool = True,
) -> ReformattedVersion:
    """Return a completer that asks `model`, which has the weights of `stored`, as it was trained.

    A wrong guess at the format can only harm a model. That is safe for the candidate, but against
    a deployed version it would be an unfair win.
    """
    trained = stored.manifest
    today = prompts.manifest
    has_other_format = (
        trained.patterns.output != today.patterns.output or trained.form != today.form
    )
    budget = TokenBudget()
    if is_deployed or has_other_format:
        rollout_limit = OBJECTIVES[trained.training.objective].answer_limit(trained.training) or 0
        assumed = min(trained.encoding.max_length, ASSUMED_LONGEST_ANSWER)
        budget = TokenBudget(
            min_limit=rollout_limit if settings.limit_comes_from_training else 0,
            longest_answer=trained.longest_answer or rollout_limit or assumed,
            has_other_answer_format=has_other_format,
        )
    conversion = conversion_for(stored, prompts, settings)
    return ReformattedVersion(
        LocalCompleter(model, title, stored.trained_prompts(), budget),
        conversion.lenient() if may_guess_format else conversion,
        answer_type_for(trained.form),
        Redactor.of(trained.redact),
        Redactor.of(today.redact),
    )


def conversion_for(
    stored: TunedModel, prompts: Prompts, settings: EvaluationSettings
) -> PromptFormatConverter:
    """Return the conversion from today's prompt format to the one that a version was trained in."""
    conversations = chain.from_iterable(map(prompts.main_conversations, SPLITS))
    conversion = PromptFormatConverter(
        stored.manifest.patterns, prompts.manifest.patterns, settings.renamed
    )
    return conversion.fitted_to_training(
        stored.seen_prompts(), stored.manifest.frame, conversations
    )
