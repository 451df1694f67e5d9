"""Each data format is one module in this folder, and one line in the table below."""

from trunktune.data.formats import (
    alpaca,
    api_log,
    chained,
    completion,
    gemini,
    messages,
    oasst,
    openai_preference,
    preference,
    raw_text,
    table,
)
from trunktune.data.formats.data_format import Format

# A file is recognised as the first of these that fits its columns.
_ALL: list[Format] = [
    api_log.ApiLog(),
    chained.Chained(),
    table.Table(),
    preference.Preference(),
    messages.Messages(),
    alpaca.Alpaca(),
    completion.Completion(),
    raw_text.RawText(),
    gemini.Gemini(),
    openai_preference.OpenAiPreference(),
    oasst.Oasst(),
]
FORMATS = {data_format.name: data_format for data_format in _ALL}
FIELDS = {name for data_format in _ALL for name in (*data_format.needs, *data_format.optional)}
