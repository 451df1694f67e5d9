"""A DataFrame gives what the same table gives as a file."""

import numpy as np
import pandas as pd
import pytest

import trunktune
from support import chat
from trunktune import UserError
from trunktune.contenders.given_records import given_rows
from trunktune.data.io.frames import frame_rows
from trunktune.runtime.local_files import hash_files

PATTERNS = {"input": "{text} {floor} {price} {day} {tags}", "output": "{team}"}
TABLE = "text,floor,price,day,tags,team\n" + "".join(
    f"ticket {n},{n % 4 or ''},{n}.1,{f'2024-03-{n % 28 + 1:02}' if n % 5 else ''},"
    f'"[""t{n}""]",{"ab"[n % 2]}\n' + ",,,,,\n" * (n == 7)
    for n in range(60)
)


def config_for(base_model, source=None, prompt=PATTERNS):
    data = {} if source is None else {"data": {"source": source}}
    return trunktune.load_config({"base_model": {"id": base_model}, "prompt": prompt} | data)


def tokens_of(prepared):
    return prepared.counts, hash_files(prepared.tokens.path, "*.ids")


@pytest.fixture
def table(tmp_path):
    """Return a typed CSV file, and the frame that a user makes of it."""
    file = tmp_path / "tickets.csv"
    file.write_text(TABLE)
    frame = pd.read_csv(file, parse_dates=["day"], dtype={"team": "category", "price": "float32"})
    frame["tags"] = frame["tags"].map(lambda text: np.array([text[2:-2]]), na_action="ignore")
    frame.index = [5] * len(frame)
    return file, frame


def test_a_frame_gives_the_splits_and_tokens_of_its_file(base_model, table):
    file, frame = table
    before = frame.copy()
    expected = tokens_of(trunktune.prepare(config_for(base_model, file)))
    assert expected[0]["test"]["records"] > 0
    assert tokens_of(trunktune.prepare(config_for(base_model), data=frame)) == expected
    assert tokens_of(trunktune.prepare(config_for(base_model, frame.convert_dtypes()))) == expected
    assert frame.dtypes.equals(before.dtypes)


def test_each_split_may_have_its_frame(base_model, table, tmp_path):
    """The test frame has no gap among its whole numbers, and still gives no floats."""
    _, frame = table
    header, *lines = TABLE.splitlines(keepends=True)
    folder = tmp_path / "splits"
    folder.mkdir()
    (folder / "a.csv").write_text("".join([header, *lines[:58]]))
    (folder / "b.csv").write_text("".join([header, *lines[58:]]))
    data = {"source": folder, "split": {"train": "a.csv", "test": "b.csv"}}
    config = trunktune.load_config(
        {"base_model": {"id": base_model}, "prompt": PATTERNS, "data": data}
    )
    frames = {"train": frame[:58], "test": frame[58:]}
    assert tokens_of(trunktune.prepare(config, frames)) == tokens_of(trunktune.prepare(config))


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "pyarrow"}])
def test_calls_that_were_read_from_parquet_gain_no_null_arguments(tmp_path, options):
    def calling(arguments):
        call = {"function": {"name": "find", "arguments": arguments}}
        return [{"role": "assistant", "tool_calls": [call]}]

    rows = [{"messages": calling({"city": "Oslo"})}, {"messages": calling({"day": "Monday"})}]
    pd.DataFrame(rows).to_parquet(tmp_path / "chats.parquet")
    assert list(frame_rows(pd.read_parquet(tmp_path / "chats.parquet", **options))) == rows


def test_names_become_text_and_a_named_index_is_a_column():
    frame = pd.DataFrame([[2.0, {"a": np.int64(1), "b": pd.NA}]], index=pd.Index(["x"], name="id"))
    (row,) = frame_rows(frame)
    assert repr(row) == repr({"id": "x", "0": 2.0, "1": {"a": 1, "b": None}})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "data.source: is required"),
        ("tickets.csv", "A path goes in data.source"),
        ({"trian": pd.DataFrame()}, "'trian' is not a split.*train"),
        (pd.DataFrame(), "DataFrame.jsonl is empty"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), r"names \['1'\] more than once"),
        (pd.DataFrame({("a", "b"): [1]}), "several levels"),
        (pd.DataFrame({"txt": ["a"]}), "row 1: there is no column 'day'"),
    ],
)
def test_data_that_cannot_be_read_is_named(base_model, data, message):
    with pytest.raises(UserError, match=message):
        trunktune.prepare(config_for(base_model), data)


def test_strings_are_cells_or_user_messages():
    texts = pd.Series(["hi", None], index=["x", "y"])
    assert list(given_rows(texts, ["q"], {})) == [{"q": "hi"}, {}]
    assert list(given_rows(["hi", chat("a", "b", "c")], [], {})) == [
        {"messages": chat("hi")},
        {"messages": chat("a", "b", "c")},
    ]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ("hi", "put it in a list"),
        ({"q": "hi"}, "put it in a list"),
        (pd.Series({"q": "hi", "n": "2"}), "put it in a list"),
        (["hi"], r"reads the columns \['q', 'n'\]"),
        ([("hi", 2)], "must be a dict or a string"),
    ],
)
def test_records_that_would_be_misread_are_refused(records, message):
    with pytest.raises(UserError, match=message):
        list(given_rows(records, ["q", "n"], {}))
