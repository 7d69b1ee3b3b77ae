"""Enforced schemas against the validators, through tests/drivers/walk_grammar.cpp and the server."""

import itertools
import json
import random
import re

import jsonschema
import pydantic
import pytest
from schema_cases import MODELS, ZOD, Sets
from serving import Server, from_user


@pytest.fixture(scope="module")
def walk(driver, tiny_model):
    stop = json.loads((tiny_model() / "config.json").read_text())["eos_token_id"]

    def run(schemas, texts=(), walks=5, as_calls=False):
        requests = [
            {"schema": each, "texts": texts, "walks": walks, "as_calls": as_calls} for each in schemas
        ]
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        done = driver("walk_grammar")(tiny_model(), stop, input=lines)
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    return run


def assert_valid(schema, answers):
    draft = jsonschema.Draft202012Validator
    validator = draft(schema, format_checker=draft.FORMAT_CHECKER)
    for answer in answers:
        validator.validate(json.loads(answer))


def answers_in_every_format(walk, schema, ordinary):
    (result,) = walk([schema], [json.dumps(ordinary, ensure_ascii=False)], as_calls=True)
    assert result["taken"] == [True]
    assert len(set(result["answers"])) > 20
    assert_valid(schema, result["answers"])
    return result["answers"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_pydantic_reads_every_answer(walk, model):
    for answer in answers_in_every_format(walk, model.model_json_schema(), MODELS[model]):
        assert isinstance(model.model_validate_json(answer), model)


@pytest.mark.parametrize("name", ZOD)
def test_schemas_as_zod_writes_them(walk, name):
    answers_in_every_format(walk, *ZOD[name])


CHARACTERS = ["a", "b", "é", ".", "[ab]", "[^a]", r"\n", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"[^\W]"]
ASSERTIONS = ["^", "$", r"\b", "(?<!a)", r"(?<=\w)"]


def random_pattern(rng, depth=0):
    def piece():
        kind = rng.random()
        if kind < 0.15:
            return rng.choice(ASSERTIONS)
        if kind < 0.25 and depth < 3:
            return f"({rng.choice(['?=', '?!'])}{random_pattern(rng, depth + 1)})"
        atom = f"({random_pattern(rng, depth + 1)})" if kind < 0.4 and depth < 3 else rng.choice(CHARACTERS)
        return atom + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,3}", "{2,}?"])

    return "|".join("".join(piece() for _ in range(rng.randrange(4))) for _ in range(rng.randint(1, 2)))


def rust_takes(pattern, texts):
    if re.search(r"\(\?<?[=!]", pattern):
        return True
    adapter = pydantic.TypeAdapter(pydantic.constr(pattern=pattern))
    return all(adapter.validate_python(text) == text for text in texts)


def test_random_patterns_with_lengths(walk):
    """On ASCII the grammar takes just what Python does, and beyond it no more."""
    rng = random.Random(1)
    texts = ["".join(letters) for size in range(4) for letters in itertools.product("ab ", repeat=size)]
    schemas = []
    for _ in range(400):
        least = rng.choice([0, 0, 1, 3])
        pattern = rng.choice(["{}", "^({})$"]).format(random_pattern(rng))
        schemas.append(
            {"type": "string", "pattern": pattern, "minLength": least, "maxLength": least + rng.randrange(4)}
        )
    results = walk(schemas, [json.dumps(text) for text in texts], walks=10)
    for schema, result in zip(schemas, results, strict=True):
        valid = [jsonschema.Draft202012Validator(schema).is_valid(text) for text in texts]
        assert result.get("taken", [False] * len(texts)) == valid, schema
        assert_valid(schema, result.get("answers", []))
        assert rust_takes(schema["pattern"], map(json.loads, result.get("answers", [])))
    assert sum("answers" in result for result in results) > 200


def random_schema(rng, depth=0, kind=None):
    def some(**keywords):
        return {name: value for name, value in keywords.items() if rng.random() < 0.4}

    def inner():
        return random_schema(rng, depth + 1)

    def one(*choices):
        return rng.choice(choices)

    least, most = rng.randrange(4), rng.randint(1, 4)
    keys = ["a", "b", "ab", "c"]
    match kind or one("word", "number", "string", *(["array", "object", "union"] if depth < 3 else [])):
        case "word":
            listed = rng.sample([0, 1, 1.0, 2.5, "a", "1", 'é"', "it's", None, True], most)
            return one(False, {"not": {}}, {"type": "boolean"}, {"enum": listed}, {"enum": listed})
        case "number":
            limits = some(minimum=one(-3, 0.5), maximum=one(1, 12.5), multipleOf=one(2, 3, 0.125))
            return {"type": one("integer", "number"), **limits}
        case "string":
            pattern = one("^[ab]*$", "^(ab)+$", "^['\"<]{1,2}$", r"^\d$", r"^\s+$")
            return {"type": "string", "maxLength": most, **some(minLength=least, pattern=pattern)}
        case "array":
            limits = {"maxItems": most, "uniqueItems": rng.random() < 0.7, **some(minItems=least)}
            return {"type": "array", "items": inner(), **limits}
        case "union":
            return {one("anyOf", "anyOf", "oneOf", "allOf"): [inner(), inner()]}
    limits = some(
        properties={key: inner() for key in rng.sample(keys, rng.randrange(3))},
        required=[rng.choice(keys)],
        patternProperties={one("^a", "b$"): inner()},
        propertyNames=one({"enum": keys}, {"maxLength": 1}, {"anyOf": [{"const": "c"}, {"pattern": "^a+$"}]}),
        minProperties=least,
    )
    return {"type": "object", "additionalProperties": inner(), "maxProperties": most, **limits}


@pytest.mark.parametrize("as_calls", [False, True])
def test_random_schemas(walk, as_calls):
    rng = random.Random(2)
    schemas = [
        random_schema(rng, kind=rng.choice(["array", "object"])) for _ in range(150 if as_calls else 600)
    ]
    if as_calls:
        schemas = [{"type": "object", "properties": {"x": each}, "required": ["x"]} for each in schemas]
    results = walk(schemas, walks=1 if as_calls else 4, as_calls=as_calls)
    for schema, result in zip(schemas, results, strict=True):
        assert_valid(schema, result.get("answers", []))
    assert sum("answers" in result for result in results) > len(schemas) / 2


def test_the_answers_of_one_request_each_have_their_own_sets(shoal, tiny_model):
    with Server(shoal, tiny_model(max_position_embeddings=4096)) as server:
        reply = server.client.chat.completions.parse(
            model="any",
            messages=from_user("Go"),
            response_format=Sets,
            n=4,
            seed=1,
            temperature=1,
            max_tokens=4000,
        )
    contents = {choice.message.content for choice in reply.choices}
    assert len(contents) == 4
    assert_valid(Sets.model_json_schema(), contents)
