"""Schemas as pydantic and zod write them, each with ordinary values that keep it."""

import datetime
import enum
import ipaddress
import uuid
from typing import Annotated, Literal

import pydantic
from pydantic import Field


class Tide(enum.Enum):
    LOW = "low"
    HIGH = "high"
    SLACK = "slack"


def text(**limits):
    return Annotated[str, Field(**limits)]


class Patterns(pydantic.BaseModel):
    code: text(pattern=r"^[A-Z]{2}-\d{3}$")
    inside: text(pattern="ab", max_length=4)
    pairs: text(pattern=r"^(é\\|\w\")+$", min_length=3, max_length=7)
    unspaced: text(pattern=r"^\S\D\W.$") | None
    cased: text(pattern=r"^[^a-y]\b", min_length=2, max_length=2)


class Numbers(pydantic.BaseModel):
    fives: int = Field(multiple_of=5)
    sevens: int = Field(multiple_of=7, gt=-30, le=100)
    quarters: float = Field(multiple_of=0.25, ge=-2, lt=1000)
    share: float = Field(gt=0, le=1)


class Berth(pydantic.BaseModel, frozen=True):
    pier: Literal["a", "b"]
    covered: bool


class Sets(pydantic.BaseModel):
    words: set[text(max_length=1, pattern='^[ab"]*$')] = Field(min_length=3)
    tides: frozenset[Tide] = Field(min_length=2)
    numbers: set[Annotated[int, Field(ge=-1, le=11)]] = Field(min_length=4)
    names: set[str] = Field(max_length=3)
    depths: set[Annotated[float, Field(ge=0, le=3e-6)]]
    berths: set[Berth] = Field(min_length=2)
    spots: set[tuple[bool, None]]


class Dicts(pydantic.BaseModel):
    by_tide: dict[Tide, bool] = Field(min_length=2)
    by_code: dict[text(pattern="^[xy]{1,2}$"), set[bool]] = Field(min_length=3, max_length=4)
    by_initial: dict[text(min_length=1, max_length=1), None] = Field(max_length=2)
    by_id: dict[uuid.UUID, bool] = Field(max_length=1)
    any_two: dict[str, bool] = Field(min_length=2, max_length=2)


class Formats(pydantic.BaseModel):
    id: pydantic.UUID1
    at: datetime.datetime
    lasts: datetime.timedelta
    site: pydantic.HttpUrl
    host: ipaddress.IPv6Address
    net: ipaddress.IPv4Network | ipaddress.IPv6Network
    port: pydantic.IPvAnyInterface
    raw: bytes = Field(max_length=1)


class Sail(pydantic.BaseModel):
    kind: Literal["sail"]
    tows: "list[Boat]" = Field(max_length=1)


class Steam(pydantic.BaseModel):
    kind: Literal["steam"]
    at: tuple[text(pattern="^[NS]$"), Annotated[int, Field(multiple_of=10, ge=0, le=90)]]


class Boat(pydantic.BaseModel):
    drive: Sail | Steam = Field(discriminator="kind")


MODELS = {
    Patterns: {
        "code": "FR-029",
        "inside": "crab",
        "pairs": 'é\\a"',
        "unspaced": "éa-😀",
        "cased": "Z.",
    },
    Numbers: {"fives": -1234567890, "sevens": 98, "quarters": 999.75, "share": 0.5},
    Sets: {
        "words": ["b", "", '"'],
        "tides": ["slack", "low", "high"],
        "numbers": [10, 1, 11, -1],
        "names": ["tern", "terns", "te"],
        "depths": [0],
        "berths": [{"covered": True, "pier": "b"}, {"covered": True, "pier": "a"}],
        "spots": [[True, None]],
    },
    Dicts: {
        "by_tide": {"low": True, "slack": False},
        "by_code": {"yx": [True], "y": [True, False], "x": []},
        "by_initial": {"é": None},
        "by_id": {"9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d": True},
        "any_two": {"b": True, "a": True},
    },
    Formats: {
        "id": "9b1deb4d-3b7d-1bad-9bdd-2b0d7b3dcb6d",
        "at": "2024-02-29T06:30:00Z",
        "lasts": "PT6H",
        "site": "https://example.org/tides?port=1",
        "host": "2001:db8::1",
        "net": "10.1.0.0/16",
        "port": "10.1.2.3/24",
        "raw": "a",
    },
    Boat: {"drive": {"kind": "sail", "tows": [{"drive": {"kind": "steam", "at": ["N", 50]}}]}},
}


def strict(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def string(**keywords):
    return {"type": "string", **keywords}


# In the shapes that zod 4 and zod-to-json-schema give, with patterns of the same kinds as theirs.
ZOD = {
    "strings": (
        strict(
            email=string(format="email", pattern=r"^(?!\.)(?!.*\.{2})[\w.+-]*\w@(\w+\.)+[a-z]{2,}$"),
            at=string(format="date-time", pattern=r"^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z$"),
            site=string(format="uri", pattern=r"^https:\/\/.*", maxLength=20),
            affixes=string(
                allOf=[{"pattern": "^a.*"}, {"pattern": r".*\.z$"}, {"pattern": "-"}], maxLength=5
            ),
            password=string(pattern=r"^(?=.*\d)(?=.*[A-Z]).{3,4}$"),
        ),
        {
            "email": "ann.lee@example.org",
            "at": "2031-12-31T23:59:59.000Z",
            "site": "https://example.org",
            "affixes": "a-b.z",
            "password": "x1Y",
        },
    ),
    "structures": (
        strict(
            count={"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1, "multipleOf": 3},
            record={
                "type": "object",
                "propertyNames": string(enum=["x", "y"]),
                "additionalProperties": {"type": "null"},
                "required": ["x", "y"],
            },
            maybe={"anyOf": [{"not": {}}, {"type": "boolean"}]},
            none={"type": "array", "items": {"not": {}}},
            both={
                "allOf": [
                    {"type": "object", "properties": {"a": {"enum": [1, 2, 3]}}, "required": ["a"]},
                    {"type": "object", "properties": {"a": {"minimum": 2}, "b": {"type": "null"}}},
                ]
            },
        ),
        {
            "count": 12,
            "record": {"x": None, "y": None},
            "maybe": True,
            "none": [],
            "both": {"a": 2, "b": None},
        },
    ),
}
