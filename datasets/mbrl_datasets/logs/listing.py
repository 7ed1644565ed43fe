"""What a table holds, for a user who has not yet named its columns."""

import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from mbrl_datasets.errors import ColumnsNeeded, MbrlError
from mbrl_datasets.formats.fields import field_spelled
from mbrl_datasets.logs.cells import as_text, is_value
from mbrl_datasets.logs.clock import date_beside
from mbrl_datasets.logs.table import Table
from mbrl_datasets.text import text_table

# Only the suggested command rests on these guesses.
HINTS = {
    "time": r"time|date|stamp|^t$|^sec",
    "episode": r"episode|batch|^run|experiment",
    "reward": r"reward",
    "setpoint": r"set.?point|(\b|_)(sp|set|ref)(\b|_|\d)|target|reference",
    "context": r"ambient|outdoor|outside|weather|solar|wind\b|disturb",
    "action": r"heater|valve|action|command|cmd|input|pump|pwm|duty|torque|damper|^[uq]\d?$|^u(?-i:[_A-Z])|^mv",
}
FLAGS = ("terminals", "timeouts", "dones")


def columns_needed(table: Table, path: Path) -> ColumnsNeeded:
    columns = [_describe(table, position) for position in range(len(table.names))]
    command = shlex.join(["mbrl", "import", str(path), *_suggest(columns, table), "--out", "data.h5"])
    rows = [
        [row["position"], row["name"], row.get("min", row["first"]), row.get("max", row["last"]), row["missing"]]
        for row in columns
    ]
    listing = text_table(["position", "column", "from", "to", "missing"], rows)
    error = ColumnsNeeded(
        f"A table of {len(table.cells):,} rows. Name its --observation and --action columns.\n{listing}\n"
        f"Check this guess, and add a --reward to train a controller:\n  {command}"
    )
    error.metrics = {"rows": len(table.cells), "columns": columns, "suggested_command": command}
    return error


def _describe(table: Table, position: int) -> dict[str, Any]:
    text = as_text(table.cells[position])
    column = {"position": position, "name": table.names[position], "first": text.iloc[0], "last": text.iloc[-1]}
    try:
        values = table.numbers(position)
    except MbrlError:
        values = np.zeros(0)
    if not len(known := values[np.isfinite(values)]):
        return column | {"missing": int((text == "").sum())}
    steps = np.diff(known)
    return column | {
        "min": float(known.min()),
        "max": float(known.max()),
        "missing": len(values) - len(known),
        "rising": bool(len(steps) and (steps > 0).all()),
        "changing": float(np.count_nonzero(steps) / len(values)),
    }


def _suggest(columns: list[dict[str, Any]], table: Table) -> list[str]:
    roles: dict[str, list[dict[str, Any]]] = {role: [] for role in ("observation", *HINTS)}
    keys = []
    for column in columns:
        plain = re.sub(r"[\[(].*?[\])]", "", column["name"])  # a unit may hold a word such as TimeStep
        role = next((role for role, hint in HINTS.items() if re.search(hint, plain, re.IGNORECASE)), None)
        if "min" in column and len(plain) > 1 and (flag := field_spelled(plain)) in FLAGS:
            keys += ["--key", f"{flag}={column['name']}"]
        elif re.search(r"^next[_ ]|[_ ]next$|quality$", plain, re.IGNORECASE):
            continue
        elif role in ("time", "episode") or (role and "min" in column):
            roles[role].insert(0 if role == "time" else len(columns), column)
        elif column.get("rising") or ("min" not in column and is_value(column["first"])):
            roles["time"].append(column)
        elif column.get("changing"):
            roles["observation"].append(column)
    if not roles["action"] and len(measured := roles["observation"]) > 1:
        # Commands are held for a while; measurements move on every row.
        stillest, liveliest = (pick(column["changing"] for column in measured) for pick in (min, max))
        roles["action"] = [column for column in measured if column["changing"] < liveliest / 4] or [
            next(column for column in measured if column["changing"] == stillest)
        ]
        roles["observation"] = [column for column in measured if column not in roles["action"]]
    words = []
    for column in roles["time"]:
        if (date := date_beside(table, column["position"])) is not None:
            roles["time"] = [{"name": f"{table.names[date]}+{column['name']}"}]
    for role, chosen in roles.items():
        names = [column["name"] for column in chosen[: 1 if role in ("time", "episode", "reward") else 12]]
        for name in names or ["COLUMN"] * (role in ("observation", "action")):
            words += [f"--{role}", name]
    return words + keys
