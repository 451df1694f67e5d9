"""Check, find, replace and remove the schedules that ZenML registers with an orchestrator."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from zenml.client import Client
from zenml.enums import StackComponentType
from zenml.models import ScheduleResponse, ScheduleUpdate
from zenml.orchestrators import BaseOrchestrator

from trunktune.config import DataConfig
from trunktune.errors import UserError
from zenml_glue.private import depaginate
from zenml_glue.stack import SOURCE_ROOT

_SUCCESSOR_MARK = ".successor-"


def all_schedules() -> list[ScheduleResponse]:
    return depaginate(Client().list_schedules, is_archived=False, hydrate=True)


def schedules_named(name: str) -> list[ScheduleResponse]:
    """Return the schedule of this name, and any successor that an interrupted command left."""
    return [entry for entry in all_schedules() if entry.name.split(_SUCCESSOR_MARK)[0] == name]


def name_for_new_schedule(name: str) -> str:
    """Names are unique, so a successor has a temporary one while the earlier schedule exists."""
    return f"{name}{_SUCCESSOR_MARK}{uuid4().hex[:8]}" if schedules_named(name) else name


def replace_schedule(name: str, new_name: str, submit: Callable[[], object]) -> None:
    """Have `submit` create the schedule `new_name`, and only then delete the earlier ones.

    ZenML's own update changes only the times, and not the code or the config.
    """
    client = Client()
    earlier = schedules_named(name)
    try:
        submit()
    except Exception:
        # ZenML records a schedule before the orchestrator has accepted it.
        for entry in schedules_named(name):
            if entry.name == new_name:
                client.delete_schedule(entry.id)
        raise
    for entry in earlier:
        client.delete_schedule(entry.id)
    if new_name != name:
        (successor,) = schedules_named(name)
        client.zen_store.update_schedule(successor.id, ScheduleUpdate(name=name))


def where_to_delete_by_hand(schedule: ScheduleResponse) -> str | None:
    """Describe the schedule's orchestrator, unless ZenML can delete the schedule there."""
    if schedule.orchestrator_id is None:
        return "the orchestrator that it was registered with"
    component = Client().get_stack_component(
        StackComponentType.ORCHESTRATOR, schedule.orchestrator_id
    )
    orchestrator = BaseOrchestrator.from_model(component)
    if isinstance(orchestrator, BaseOrchestrator) and orchestrator.supports_schedule_deletion:
        return None
    return f"the {component.flavor_name} orchestrator '{component.name}'"


def check_data_can_change(data: DataConfig) -> None:
    """Refuse local data, which is uploaded only once. The bundled samples serve to try a stack."""
    samples = SOURCE_ROOT.resolve() / "samples"
    for source in data.sources:
        if source.is_local and not Path(source.source).is_relative_to(samples):
            key = "data.source" if source.source == data.source else "data.mix"
            raise UserError(
                f"{key}: {source.source} is on this machine, so every scheduled run would train "
                "on today's copy of it. Put the data at a URL such as s3://bucket/data."
            )
    has_local_corrections = any(Path(path).is_absolute() for path in data.correction_paths)
    if data.redact and has_local_corrections and not data.is_local:
        raise UserError(
            "data.corrections is on this machine, so data.redact would have all the data loaded "
            "here, and every scheduled run would train on today's copy of it. Put the corrections "
            "at a URL too."
        )


def forbid_overlap(settings: dict[str, Any]) -> dict[str, Any]:
    """Return ZenML's settings with overlapping runs forbidden, unless the user chose a policy."""
    key = next((key for key in settings if key.startswith("orchestrator")), "orchestrator")
    return settings | {key: {"concurrency_policy": "Forbid"} | (settings.get(key) or {})}
