"""Tasks for the tests of worker processes, in a module that a worker can import quickly."""

import os

from trunktune.errors import UserError


def with_process_id(chunk):
    print("A library's output must not disturb the results.")
    return os.getpid(), chunk


def refuse_rows_from_500(chunk):
    for index, _ in chunk:
        if index >= 500:
            raise UserError(f"row {index} is bad")
    return chunk


def die_in_a_worker(parent_id, chunk):
    if os.getpid() != parent_id and chunk[0][0] > 500:
        os._exit(1)
    return chunk
