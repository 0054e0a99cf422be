"""Small seeded changes to files. Most keep the file's structure, so that they get past its parser."""

import json
import re

from tensorweld.frontends.paddle.formats import messages
from tensorweld.ir.dtypes import BY_SHORT_NAME
from tensorweld.ir.graph.nodes import REGISTRY

SMALL = [-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 16]
LARGE = [65, 1000, 2**20, 2**31 - 1, -(2**31), 2**32, 2**55, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, float("inf"), float("nan")]
ODD_JSON = [None, True, "", "NHWC", "x", [], {}, [[]], [1, "x"], [None], 2**64, 1e400, -0.5]
_NUMBER_FIELDS = ("int", "ints", "long", "longs", "float", "floats")


def _integer(random, old=0):
    return random.choice([old + 1, old - 1, random.choice(SMALL), random.choice(SMALL), random.choice(LARGE)])


def of_bytes(random, data):
    data, start = bytearray(data), random.randrange(max(min(len(data), random.choice([48, len(data)])), 1))
    end = start + random.choice([1, 1, 2, 4, 8, 40])
    choices = [random.randbytes(end - start), b"\xff" * (end - start), bytes(end - start), b"", data[start:end] * 2]
    data[start : end if random.random() < 0.9 else None] = random.choice(choices)
    return bytes(data)


def _places(holder, path=()):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key, path
        if isinstance(item, dict | list):
            yield from _places(item, (*path, key))


def of_json(random, data):
    """Prefers the attributes and operands of a Paddle program, since its readers pass over much else."""
    root = json.loads(data)
    places = list(_places(root))
    numbers = [each for each in places if type(each[0][each[1]]) in (int, float, list)]
    favoured = [each for each in numbers if {"AT", "I"} & set(each[2]) and "OA" not in each[2]]
    holder, key, _ = random.choice(favoured if favoured and random.random() < 0.8 else places)
    old, (other, other_key, _) = holder[key], random.choice(places)
    if random.random() < 0.15:
        holder[key] = random.choice([*ODD_JSON, json.loads(json.dumps(other[other_key]))])
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int | float):
        holder[key] = _integer(random, old) if isinstance(old, int) else random.choice(FLOATS)
    elif isinstance(old, str):
        holder[key] = random.choice([each[at] for each, at, _ in places if at == key and isinstance(each[at], str)])
    elif isinstance(old, list) and old and random.random() < 0.5:
        old.append(old[0])
    else:
        del holder[key]
    return json.dumps(root).encode()


def _fields(message):
    for field, value in message.ListFields():
        is_repeated = hasattr(value, "append")
        yield message, field.name, is_repeated
        if field.message_type:
            for inner in value if is_repeated else [value]:
                if getattr(inner, "name", "") != "op_callstack":
                    yield from _fields(inner)


def of_legacy_program(random, data):
    root = messages.parse("Program", data)
    fields = list(_fields(root))
    values = [each for each in fields if each[1] in _NUMBER_FIELDS and "role" not in getattr(each[0], "name", "")]
    message, name, is_repeated = random.choice(values if values and random.random() < 0.6 else fields)
    old = getattr(message, name)

    def changed(item):
        if isinstance(item, str | bytes):
            alike = (getattr(each, name) for each, at, _ in fields if at == name and type(each) is type(message))
            return random.choice([text for each in alike for text in (each if is_repeated else [each])])
        if isinstance(item, bool | float):
            return not item if isinstance(item, bool) else random.choice(FLOATS)
        number = _integer(random, item)
        return number if "long" in name and abs(number) < 2**63 else max(min(number, 2**31 - 1), -(2**31))

    if is_repeated:
        at, action = random.randrange(len(old)), random.random()
        if action < 0.2:
            old.append(old[at])
        elif action < 0.4 or hasattr(old[at], "ListFields"):
            del old[at]
        else:
            old[at] = changed(old[at])
    elif hasattr(old, "ListFields"):
        message.ClearField(name)
    else:
        setattr(message, name, changed(old))
    return root.SerializeToString()


_RESULT_TYPE = re.compile(r"(%\d+): (?:sparse\()?\w+\[[^\]]*\](?:, [^=]*?\))?(?=(?:, %[^=]*)? = )")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|%[\w.]+|[A-Za-z_][\w.]*=?|\d+')
_ODD_ITEMS = ["None", "()", "(1, 2)", '"add"', "True", "0.5", "f32", "i64(1)"]


def of_graph_text(random, text):
    """Drops the results' types, which would give most changes away, and now and then the checks."""
    text = re.sub(r', message=\(.*\)( @ ".*")?$', ", message=()", _RESULT_TYPE.sub(r"\1", text), flags=re.MULTILINE)
    if random.random() < 0.5:
        text = re.sub(r"^ *check .*\n", "", text, flags=re.MULTILINE)
    if random.random() < 0.2:
        text = re.sub(r"check_index (%[\w.]+), .*", r"stop_gradient \1", text)
    tokens = [each for each in _TOKEN.finditer(text) if not each[0].endswith("=")]
    words = {each[0] for each in tokens if each[0][0].isalpha()} - {"fn", "where", "return", "min", "max", "None"}
    sizes = sorted(words - {*REGISTRY, *BY_SHORT_NAME, "True", "False", "inf", "nan"})
    body = [each for each in tokens if each.start() > text.find("{")]
    token = random.choice(body if body and random.random() < 0.85 else tokens)
    old = token[0]

    def size():
        return random.choice([*sizes, str(_integer(random)), str(_integer(random))])

    if old[0] == "%":
        new = random.choice([each[0] for each in tokens if each[0][0] == "%" and each.start() <= token.start()])
    elif old in REGISTRY or old in BY_SHORT_NAME:
        new = random.choice([*(REGISTRY if old in REGISTRY else BY_SHORT_NAME), old])
    elif old in ("True", "False"):
        new = str(old == "False")
    elif random.random() < 0.1:
        new = random.choice(_ODD_ITEMS)
    elif old.isdigit() or old in sizes:
        operation = random.choice(["({} + {})", "({} - {})", "({}*{})", "({}//{})", "({} % {})", "min({}, {})"])
        new = random.choice([size(), f"({old} + 1)", f"({old} - 1)", operation.format(old, size())])
    else:
        new = old
    return text[: token.start()] + new + text[token.end() :]
