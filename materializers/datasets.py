"""Store the data at each stage of its preparation: uploads, records, prompts and tokens."""

import json
from itertools import islice
from typing import Any

from materializers.folders import FolderMaterializer
from trunktune.artifacts import Upload
from trunktune.data.cells import as_text
from trunktune.data.conversation import Conversation, Message
from trunktune.data.prompts import Prompts
from trunktune.data.records import Records
from trunktune.prompts.tokens import Tokens
from trunktune.reports.html import render_html
from trunktune.reports.token_view import as_html, tokens_view

MAX_PREVIEW_RECORDS = 10
MAX_PREVIEW_COLUMNS = 8
MAX_PREVIEW_MESSAGES = 8


class UploadMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Upload,)

    def preview(self, data: Upload) -> str:
        heading = f"A snapshot of {data.manifest.name}"
        return render_html("table.html", heading=heading, lines=[], rows=[])


class RecordsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Records,)

    def preview(self, data: Records) -> str:
        records = islice(data.lines("train"), MAX_PREVIEW_RECORDS)
        first_rows = [record["rows"][0] for record in records]
        columns = list(dict.fromkeys(column for row in first_rows for column in row))
        shown_columns = columns[:MAX_PREVIEW_COLUMNS]
        rows = [{name: as_text(row.get(name)) for name in shown_columns} for row in first_rows]

        counts = data.manifest.records
        lines = [_describe_counts(counts), *data.manifest.notes]
        if len(columns) > MAX_PREVIEW_COLUMNS:
            lines.append(f"This preview shows {MAX_PREVIEW_COLUMNS} of {len(columns):,} columns.")
        heading = "The records, as they were read"
        total = counts["train"]
        return render_html("table.html", heading=heading, lines=lines, rows=rows, total=total)

    def extract_metadata(self, data: Records) -> dict[str, Any]:
        return {"records": data.manifest.records}


class PromptsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Prompts,)

    def preview(self, data: Prompts) -> str:
        split = "train" if data.manifest.records["train"] else "test"
        conversations = islice(data.conversations(split), MAX_PREVIEW_RECORDS)
        rows = [row for conversation in conversations for row in _message_rows(conversation)]
        lines = [
            _describe_counts(data.manifest.records),
            f"This preview shows at most {MAX_PREVIEW_RECORDS} {split} records.",
        ]
        return render_html(
            "table.html",
            heading="The conversations, with the data's own answers",
            lines=lines,
            rows=rows,
            narrow=("record", "role"),
        )


class TokensMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Tokens,)

    def preview(self, data: Tokens) -> str:
        return as_html(tokens_view(data))

    def extract_metadata(self, data: Tokens) -> dict[str, Any]:
        return {name: split.model_dump() for name, split in data.manifest.splits.items()}


def _message_rows(conversation: Conversation) -> list[dict[str, str]]:
    """A long conversation keeps both of its ends, because the answers that count come last."""
    shown = [
        (_describe_role(conversation, index), _describe_content(message))
        for index, message in enumerate(conversation.messages)
    ]
    hidden = len(shown) - MAX_PREVIEW_MESSAGES
    if hidden > 1:
        half = MAX_PREVIEW_MESSAGES // 2
        shown[half:-half] = [("…", f"This preview leaves out {hidden:,} messages.")]
    if conversation.tools:
        names = ", ".join(str(tool["function"]["name"]) for tool in conversation.tools)
        shown.insert(0, ("tools offered", names))
    return [{"record": conversation.origin, "role": role, "text": text} for role, text in shown]


def _describe_role(conversation: Conversation, index: int) -> str:
    message = conversation.messages[index]
    if message.rejected:
        return f"{message.role} (rejected)"
    if conversation.rejected_sibling(index) is not None:
        return f"{message.role} (chosen)"
    return f"{message.role} ({message.name})" if message.name else message.role


def _describe_content(message: Message) -> str:
    """Calls come first, so that truncating a long text does not hide them."""
    functions = [call["function"] for call in message.tool_calls]
    calls = [
        f"Calls {function['name']}({json.dumps(function['arguments'], ensure_ascii=False)})"
        for function in functions
    ]
    return "\n".join(filter(None, [*calls, message.content]))


def _describe_counts(counts: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    return f"Records: {listed}."
