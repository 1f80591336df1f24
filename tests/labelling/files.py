"""Unlabelled trajectories, and the labels in a result."""

import json

from tests import helpers


def unlabelled(seed, **sizes):
    row = helpers.labelled_trajectory(seed, **sizes)
    for message in row["messages"]:
        message.pop("kept_lines", None)
    return row


def rows_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def labels_in(rows):
    return [m.get("kept_lines") for row in rows for m in row["messages"] if m["role"] == "tool"]
