"""What stands behind `serve`'s routes: its batches, and the version that it has loaded."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest
import torch
from tokenizers.decoders import ByteFallback

from endpoints import scripted_endpoint
from parcels import Depot, parcel_rows
from support import config_for
from trunktune import UserError
from trunktune.commands.serve import batching, following
from trunktune.commands.serve.batching import Batcher, QueueFullError
from trunktune.commands.serve.deployment import Deployment, deploy
from trunktune.commands.serve.following import StageFollower
from trunktune.contenders.model import Model
from trunktune.models.cascade import Cascade, CascadeManifest
from trunktune.runtime.local_files import scratch_folder, with_own_scratch_folders


@pytest.fixture
def batcher():
    batcher = Batcher()
    yield batcher
    batcher.close()


@pytest.fixture
def rambler(base_model, tmp_path):
    """Return a model whose answers are long, and depend on every token before them."""
    model = Model(Depot(base_model, tmp_path).model().path, max_new_tokens=60)
    torch.manual_seed(0)
    for weight in model.network.parameters():
        torch.nn.init.normal_(weight, std=0.5 if weight.ndim > 1 else 1)
    return model


def record_batches(model, monkeypatch, gate=None):
    """Return a list that gets each batch's answers. A batch first meets the `gate` twice."""
    batches = []
    generate_ids = model.generate_ids

    def recorded(*arguments):
        if gate:
            gate.wait(60)
            gate.wait(60)
        batches.append(generate_ids(*arguments))
        return batches[-1]

    monkeypatch.setattr(model, "generate_ids", recorded)
    return batches


def test_concurrent_questions_share_batches_and_get_their_evaluated_replies(
    base_model, tmp_path, batcher, monkeypatch
):
    depot = Depot(base_model, tmp_path)
    data = depot.data(validation=parcel_rows(range(300, 400)), answers={"type": "label"})
    model = Model(depot.train(data).path)
    texts = [row["q"] for row in parcel_rows(range(500, 530), 4)]
    questions = model.questions_of([*texts, "word " * 50_000])
    expected = model.reply(questions, model.token_limit)
    batches = record_batches(model, monkeypatch)

    async def ask_all():
        return await asyncio.gather(*(batcher.ask(model, [each]) for each in questions))

    found = [reply for (reply,) in asyncio.run(ask_all())]
    assert [(reply.text, reply.ending) for reply in found] == [(e.text, e.ending) for e in expected]
    assert [reply.confidence for reply in found] == pytest.approx(
        [reply.confidence for reply in expected], abs=1e-3
    )
    assert found[-1].ending == "unanswerable" and len(batches) < 10


def test_a_long_answer_streams_and_lets_a_newcomer_join(rambler, batcher, monkeypatch):
    monkeypatch.setattr(batching, "MIN_SECONDS_BEFORE_RESTART", 0)
    monkeypatch.setattr(batching, "WRITING_PER_READING", 0)
    first, second = rambler.questions_of(["parcel 1 is heavy", "another one"])
    expected = rambler.reply([first], 60)[0], rambler.reply([second], 2)[0]
    batches = record_batches(rambler, monkeypatch)
    pieces = []
    stream = batching._Job.stream

    def stream_and_wait_for_the_newcomer(job):
        stream(job)
        while job.streamed and not batches and not batcher.waiting:
            time.sleep(0.001)

    monkeypatch.setattr(batching._Job, "stream", stream_and_wait_for_the_newcomer)

    async def ask_both():
        has_begun = asyncio.Event()

        def on_text(piece):
            pieces.append(piece)
            has_begun.set()

        long = asyncio.create_task(batcher.ask(rambler, [first], None, on_text))
        await has_begun.wait()
        (short_reply,) = await batcher.ask(rambler, [second], 2)
        return (await long)[0], short_reply

    for found, wanted in zip(asyncio.run(ask_both()), expected, strict=True):
        assert (found.text, found.tokens) == (wanted.text, wanted.tokens)
    batcher.close()
    assert [len(answers) for answers in batches] == [1, 2]
    assert len(pieces) > 1 and expected[0].content.startswith("".join(pieces))


def test_no_half_of_a_character_is_streamed():
    """SentencePiece decodes a whole run of bytes as broken, while its last character is."""
    text = "📦" * 40

    def parse(prompt, ids):
        content = ByteFallback().decode([f"<0x{byte:02X}>" for byte in ids])
        return SimpleNamespace(content=content, calls=(), has_malformed_call=False)

    model = SimpleNamespace(prompter=SimpleNamespace(parse=parse))
    question = SimpleNamespace(conversation=SimpleNamespace(tools=[]))
    pieces = []
    job = batching._Job(model, question, 200, None, pieces.append)
    job._on_loop = lambda action: action()
    for byte in text.encode():
        job.written.append(byte)
        job.stream()
    assert pieces and text.startswith("".join(pieces))


def test_a_cancelled_request_frees_its_place_and_stops_its_row(rambler, batcher, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING", 2)
    gate = threading.Barrier(2)
    batches = record_batches(rambler, monkeypatch, gate)
    questions = rambler.questions_of(["one", "two"])

    async def ask_and_leave():
        running = asyncio.create_task(batcher.ask(rambler, questions[:1]))
        await asyncio.sleep(0)
        gate.wait(60)
        waiting = asyncio.create_task(batcher.ask(rambler, questions))
        await asyncio.sleep(0)
        with pytest.raises(QueueFullError):
            await batcher.ask(rambler, questions[:1])
        for task in (running, waiting):
            task.cancel()
        await asyncio.wait([running, waiting])
        assert batcher.waiting == 0

    asyncio.run(ask_and_leave())
    gate.wait(60)
    batcher.close()
    assert [list(map(len, answers)) for answers in batches] == [[1]]


def test_a_failed_batch_leaves_the_next_one_working(rambler, batcher, monkeypatch):
    questions = rambler.questions_of(["one"])
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(rambler, "generate_ids", lambda *_: 1 / 0)
        asyncio.run(batcher.ask(rambler, questions))
    assert asyncio.run(batcher.ask(rambler, questions, 3))[0].tokens == 3


def test_a_model_without_a_cascade_gets_a_fallback_only_with_a_threshold(
    base_model, tmp_path, caplog
):
    depot = Depot(base_model, tmp_path)
    data = depot.data(validation=parcel_rows(range(300, 400)), answers={"type": "label"})
    model = Model(depot.train(data).path)
    with scripted_endpoint(lambda request: "BIKE") as server:

        def deployed(model, cascade=None, is_rollback=False, **serving):
            changes = {
                "evaluation": {"rivals": {"big": {"endpoint": server.config}}},
                "serving": {"fallback": "big", **serving},
            }
            config = config_for(base_model, "unused", answers={"type": "label"}, **changes)
            return deploy(model, "parcels", "1", cascade, config.serving, config, is_rollback)

        assert deployed(model).fallback is None and "every request itself" in caplog.text
        pair = deployed(model, min_confidence=0.7)
        assert pair.threshold == 0.7
        assert pair.fallback.ask(*model.questions_of(["parcel 1 is heavy"])).text == "bike"
        uncalibrated = Model(depot.model().path)
        with pytest.raises(UserError, match="no calibrated confidence"):
            deployed(uncalibrated, min_confidence=0.7)

        # A rollback goes through, whatever has become of the config.
        assert deployed(uncalibrated, is_rollback=True, min_confidence=0.7).threshold is None
        manifest = CascadeManifest(
            threshold=0.6,
            fallback="gone",
            rival={"endpoint": server.config},
            default_system=None,
            form=model.stored.manifest.form,
            output_pattern=model.stored.manifest.patterns.output,
            token_limit=model.token_limit,
        )
        with pytest.raises(UserError, match="falls back on the rival gone"):
            deployed(model, Cascade.write(manifest))
        alone = deployed(model, Cascade.write(manifest), is_rollback=True)
        assert (alone.fallback, alone.threshold) == (None, 0.6)
        assert "without a fallback after a rollback" in caplog.text


def test_a_stage_is_followed_only_to_a_version_that_loads_and_is_still_there(monkeypatch, caplog):
    def deployment(version):
        if version == "broken":
            raise OSError("no weights")
        return Deployment(None, "parcels", version, None, None)

    def served_after(*found):
        answers = iter(found)
        follower = StageFollower(deployment("1"), lambda: next(answers), deployment)
        follower.look()
        return follower.deployment.version

    assert served_after("2", "2") == "2"
    assert served_after(None) == served_after("2", "1") == served_after("broken") == "1"
    assert served_after() == "1"
    assert "no weights" in caplog.text and "cannot be reached" in caplog.text

    follower = StageFollower(deployment("1"), lambda: "2", lambda version: 1 / 0)
    follower.look()
    follower._load = deployment
    follower.look()
    assert follower.deployment.version == "1"
    monkeypatch.setattr(following, "SECONDS_BEFORE_RETRY", 0)
    follower.look()
    assert follower.deployment.version == "2"


def test_the_copies_of_a_version_go_with_it_or_with_its_failure_to_load():
    folders = []

    def load(version):
        folders.append(scratch_folder())
        if version == "broken":
            raise OSError("no weights")
        return Deployment(None, "parcels", version, None, None)

    stage = ["broken"]
    load_copy = with_own_scratch_folders(load)
    follower = StageFollower(load_copy("1"), lambda: stage[0], load_copy)
    other = scratch_folder()
    in_flight = follower.deployment
    follower.look()
    stage[0] = "2"
    follower.look()
    assert [folder.exists() for folder in folders] == [True, False, True]
    del in_flight
    assert [folder.exists() for folder in folders] == [False, False, True] and other.exists()


def test_following_ends_only_after_the_load_that_is_under_way(monkeypatch):
    monkeypatch.setattr(following, "SECONDS_BETWEEN_LOOKS", 0)
    is_loading = threading.Event()

    def load(version):
        is_loading.set()
        time.sleep(0.1)
        return Deployment(None, "parcels", version, None, None)

    follower = StageFollower(Deployment(None, "parcels", "1", None, None), lambda: "2", load)
    with follower.following():
        assert is_loading.wait(60)
    assert follower.deployment.version == "2"
