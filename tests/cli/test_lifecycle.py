"""A seeded random sequence of commands, held against a simple model of what must ship."""

import json
import random
import re
from collections import Counter

from one_process import commands_in
from pruning_walk import walk_through_pruning
from support import colour_rows, project_scored_by_loss, write_rows

SEED = 3
STAGES = ("staging", "production")
# A model that trains longer beats one that trains less. One that misses a floor is refused.
TRAININGS = (
    ("training.max_steps=20",),
    ("training.max_steps=30",),
    ("training.max_steps=30", "promotion.floors={loss: 0}"),
)


class Registry:
    """The rule, written without ZenML. Versions are numbers, and weights their training steps."""

    def __init__(self):
        self.weights = {}
        self.refused = set()
        self.rolled_back = set()
        self.stages = {}

    def add(self, weights, verdict):
        version = len(self.weights) + 1
        self.weights[version] = weights
        if not all(check["passed"] for check in verdict["checks"]):
            self.refused.add(version)
        if verdict["promoted"]:
            assert version not in self.refused and not self.has_rolled_back_weights(version)
            self.stages["staging"] = version

    def promote(self, version, stage):
        if self.stages.get(stage, 0) > version:
            self.rolled_back.add(self.stages[stage])
        self.rolled_back.discard(version)
        self.stages = {name: held for name, held in self.stages.items() if held != version}
        self.stages[stage] = version

    def has_rolled_back_weights(self, version):
        return any(self.weights[version] == self.weights[other] for other in self.rolled_back)

    def default(self, stage):
        accepted = [
            version
            for version in self.weights
            if version not in self.refused and not self.has_rolled_back_weights(version)
        ]
        newest = max(accepted, default=None)
        return self.stages.get(stage) or self.stages.get("production") or newest


class Lifecycle:
    """Each action runs a real command, and checks it against the `Registry`."""

    def __init__(self, commands):
        self.commands = commands
        self.folder = commands.project.folder
        self.random = random.Random(SEED)
        self.registry = Registry()
        self.seen = Counter()

    def train(self, training=None):
        changes = training or self.random.choice(TRAININGS)
        settings = [word for change in changes for word in ("--set", change)]
        self.commands.run(*settings, "--summary", "summary.json")
        verdict = json.loads((self.folder / "summary.json").read_text())["verdict"]
        self.registry.add(changes[0], verdict)
        self.seen["promoted" if verdict["promoted"] else "refused"] += 1

    def promote(self):
        # Production stays empty at first, because a version there hides the rest of the rule.
        stage = self.random.choice(STAGES) if self.seen["by hand"] > 1 else "staging"
        self.put_in_stage(self.random.choice(list(self.registry.weights)), stage)
        self.seen["by hand"] += 1

    def roll_back(self):
        stage = self.random.choice(list(self.registry.stages))
        if self.registry.stages[stage] > 1:
            self.put_in_stage(self.random.randrange(1, self.registry.stages[stage]), stage)
            self.seen["rolled back"] += 1

    def put_in_stage(self, version, stage):
        self.commands.run("promote", "--version", version, "--stage", stage)
        self.registry.promote(version, stage)

    def export(self):
        self.use_default("export", "--output", "by-hand", "--overwrite")

    def generate(self):
        self.use_default("generate", "--input", "ask.csv", "--output", "out.csv", "--overwrite")

    def use_default(self, *command):
        stage = self.random.choice(STAGES)
        expected = self.registry.default(stage)
        arguments = (*command, "--set", f"promotion.stage={stage}")
        printed = self.commands.run(*arguments, status=0 if expected else 2)
        assert re.search(f"(?i)version {expected} of" if expected else "--version", printed)
        self.seen[command[0]] += 1

    def check_invariants(self):
        registry = self.registry
        defaults = self.commands.python("""
            from trunktune.errors import UserError
            from zenml_glue.registry import find_version
            result = {}
            for stage in (None, "staging", "production"):
                try:
                    result[stage] = find_version("colours", None, stage).number
                except UserError:
                    result[stage] = None
        """)
        assert defaults == {stage: registry.default(stage) for stage in defaults}
        chosen_by_nobody = set(defaults.values()) - set(registry.stages.values())
        assert not chosen_by_nobody & (registry.refused | registry.rolled_back)
        if "staging" in registry.stages:
            served = json.loads((self.folder / "served" / "trunktune.json").read_text())
            assert int(served["version"]) == registry.stages["staging"]


def test_no_sequence_of_commands_ships_a_refused_version_or_changes_a_users_file(
    base_model, tmp_path
):
    project = project_scored_by_loss(tmp_path, base_model, promotion={"export_to": "served"})
    write_rows(tmp_path / "ask.csv", colour_rows(2))
    with commands_in(project) as commands:
        life = Lifecycle(commands)
        life.train(TRAININGS[0])
        (tmp_path / "served" / ".git").mkdir()
        (tmp_path / "served" / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        (tmp_path / "served" / "Dockerfile").write_text("FROM scratch\n")
        names = ("data.csv", "ask.csv", "config.yaml", "served/.git/HEAD", "served/Dockerfile")
        users_files = {name: (tmp_path / name).read_bytes() for name in names}

        life.train(TRAININGS[1])
        actions = [life.train, life.promote, life.roll_back, life.export, life.generate]
        for _ in range(3):
            for action in life.random.sample(actions, len(actions)):
                action()
                life.check_invariants()
                assert {name: (tmp_path / name).read_bytes() for name in names} == users_files
        # The retrained weights are those of a rolled-back version, so no default changes.
        assert life.registry.has_rolled_back_weights(2)
        walk_through_pruning(commands, 2, life.registry.weights[2])
        life.check_invariants()
        life.export()
    assert {"promoted", "refused", "by hand", "rolled back"} <= life.seen.keys()
