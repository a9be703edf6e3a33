"""The built-in cases, written apart from onus: models.py CASE previous|corrected, with one JSON input a line.

These are defects of data consumers, on synthetic inputs. They make no claim about any deployed system or about profit.
"""

import base64
import hashlib
import json
import re
import sys
from fractions import Fraction
from typing import Any

Json = dict[str, Any]
ID = "[A-Za-z0-9]{1,44}"
FORMS = {
    "invoke": rf"Program (?P<id>{ID}) invoke \[(?P<depth>0|[1-9][0-9]*)\]",
    "success": rf"Program (?P<id>{ID}) success",
    "failed": rf"Program (?P<id>{ID}) failed: .*",
    "consumed": rf"Program (?P<id>{ID}) consumed [0-9]+ of [0-9]+ compute units",
    "return": rf"Program return: (?P<id>{ID}) [A-Za-z0-9+/=]*",
    "text": r"Program (log: .*|data: .*|consumption: [0-9]+ units remaining)",
}


def boolean(event: Json, corrected: bool) -> Json:
    data = bytes.fromhex(event["hex"])
    if len(data) < 113:
        return {"rejected": "too_short"}
    if data[:8] != hashlib.sha256(b"event:TradeEvent").digest()[:8]:
        return {"rejected": "wrong_discriminator"}
    if corrected and data[56] not in (0, 1):
        return {"rejected": "noncanonical_bool"}
    return {"side": "buy" if data[56] else "sell"}


def is_trade(line: str) -> bool:
    field = line.removeprefix("Program data: ").split(" ")[0]
    try:
        data = base64.b64decode(field, validate=True)
    except ValueError:
        return False
    is_canonical = line.startswith("Program data: ") and base64.b64encode(data).decode() == field
    return is_canonical and "side" in boolean({"hex": data.hex()}, True)


def attribution(transaction: Json, corrected: bool) -> Json:
    logs = transaction["logs"]
    if transaction["err"] is not None:
        return {"rejected": "transaction_error"}
    if not corrected:
        return {"events": [index for index, line in enumerate(logs) if is_trade(line)], "dropped": []}
    frames: list[tuple[str, int]] = []
    fates: dict[int, str | None] = {}
    any_failed = False
    for index, line in enumerate(logs):
        forms = [(form, found.groupdict()) for form, rule in FORMS.items() if (found := re.fullmatch(rule, line, re.S))]
        if not forms:
            return {"rejected": "truncated" if line == "Log truncated" else "unknown_line"}
        form, parts = forms[0]
        if form == "invoke" and parts["depth"] == str(len(frames) + 1):
            frames.append((parts["id"], index))
        elif form == "invoke" or not frames or parts.get("id", frames[-1][0]) != frames[-1][0]:
            return {"rejected": "bad_stack"}
        elif is_trade(line):
            fates[index] = None if frames[-1][0] == transaction["program"] else "foreign_program"
        elif form in ("success", "failed"):
            _, opened = frames.pop()
            any_failed |= form == "failed"
            fates |= {at: "failed_frame" for at, fate in fates.items() if form == "failed" and at > opened and not fate}
    if frames:
        return {"rejected": "incomplete_stack"}
    dropped = [{"line": at, "reason": fate or "rolled_back"} for at, fate in fates.items() if fate or any_failed]
    return {"events": [at for at, fate in fates.items() if not fate and not any_failed], "dropped": dropped}


def opening_gap(trade: Json, corrected: bool) -> Json:
    sign, quote = (1, trade["open"]) if trade["side"] == "long" else (-1, trade["open"] + trade["spread"])
    risk = sign * (trade["entry"] - trade["stop"])
    if risk <= 0:
        return {"rejected": "invalid_risk"}
    fill = quote if corrected and sign * (trade["stop"] - quote) > 0 else trade["stop"]
    return {"fill": fill, "r": str(Fraction(sign * (fill - trade["entry"]), risk))}


MODEL = {"boolean": boolean, "attribution": attribution, "opening-gap": opening_gap}[sys.argv[1]]
for text in sys.stdin:
    print(json.dumps(MODEL(json.loads(text), sys.argv[2] == "corrected")))
