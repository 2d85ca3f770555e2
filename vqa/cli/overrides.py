"""The command line as people type it, put into the grammar that Hydra's parser takes."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

# Keys whose value is a path or a name: `007` is no number here, and `[a]` no list.
_TEXT_KEY = re.compile(
    r"data_dir|cache_dir|checkpoint|predictions|resume|init_from|(text|fusion)_model|backbone_weights"
    r"|model\.pretrained|hydra\.(run|sweep)\.dir|backbone\.(name|weights|file)|logger\.(project|entity|group)"
    r"|data\.(questions|images|train|val|test|sheet|separator|columns\.\w+|splits\.\w+|where\..+)"
)
# Of those, the keys that also take a list, and the ones that take a list of tables.
_LIST_KEY = re.compile(r"data\.(columns\.(type|choices)|splits\.\w+|where\..+)")
_TABLES_KEY = re.compile(r"data\.(questions|train|val|test)")
_WHERE = re.compile(r"\+{0,2}data\.where\.([^=]+)=(.*)", re.DOTALL)
_HYDRA_KEY = re.compile(r"([A-Za-z_][\w-]*|[0-9]+)(\.([A-Za-z_][\w-]*|[0-9]+))*", re.ASCII)
_OVERRIDE = re.compile(r"(\+{0,2})([\w./@]+)=(.*)", re.DOTALL)


def as_hydra_overrides(arguments: list[str], backbones: Collection[str]) -> list[str]:
    """`backbones` are the names that have a config file."""
    sweeping = is_sweep(arguments)
    rewritten = []
    for argument in arguments:
        if where := _WHERE.fullmatch(argument):  # its keys are the table's, so the config cannot list them
            key = f"data.where.{_as_key(where[1])}"
            rewritten.append(f"++{key}={_quoted(key, where[2], sweeping)}")
            continue
        match = _OVERRIDE.fullmatch(argument)
        if not match:
            rewritten.append(argument)
            continue
        prefix, key, value = match.groups()
        if key == "backbone" and not set(value.split(",")) <= set(backbones):
            rewritten.append("backbone=any")
            key = "backbone.name"
        rewritten.append(f"{prefix}{key}={_quoted(key, value, sweeping)}")
    return rewritten


def value_of(key: str, arguments: list[str]) -> str | None:
    """The last value given for `key`, without its quotes."""
    given = [argument for argument in arguments if argument.lstrip("+").startswith(f"{key}=")]
    return str(OverridesParser.create().parse_override(given[-1]).value()) if given else None


def is_sweep(arguments: Collection[str]) -> bool:
    return "-m" in arguments or "--multirun" in arguments


def is_override(argument: str) -> bool:
    return re.match(r"[+~]|[\w./@]+=", argument) is not None


def fixed_overrides(arguments: list[str]) -> list[str]:
    """Those that all jobs of a sweep share. Hydra reports the ones that do not parse."""
    fixed = []
    for argument in filter(is_override, arguments):
        with suppress(OverrideParseException):
            if not OverridesParser.create().parse_override(argument).is_sweep_override():
                fixed.append(argument)
    return fixed


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _as_key(column: str) -> str:
    """Headers match whatever their spaces and underscores. `data.where` undoes the other escapes."""
    column = column.strip().replace(" ", "_")
    if _HYDRA_KEY.fullmatch(column):
        return column
    return re.sub(r"^[0-9-]|[^A-Za-z0-9_-]", lambda match: f"_x{ord(match[0]):02x}_", column)


def _is_list(key: str, value: str) -> bool:
    if not (value.startswith("[") and value.endswith("]")):
        return False
    return bool(_LIST_KEY.fullmatch(key) or (_TABLES_KEY.fullmatch(key) and "." in value))


def _quoted(key: str, value: str, sweeping: bool) -> str:
    parses = _parses(value)
    if not _TEXT_KEY.fullmatch(key):
        return value if parses or not value or value[0] in "[{'\"" else quote(value)
    exists = bool(value) and len(value) < 1024 and _exists(value)
    if _is_list(key, value) and not exists:
        return value if parses else f"[{','.join(quote(item.strip()) for item in value[1:-1].split(','))}]"
    already_quoted = len(value) > 1 and value[0] in "'\"" and value[-1] == value[0]
    is_list = key == "backbone.file" and value.startswith("[") and not exists
    is_plain = re.fullmatch(r"[A-Za-z_/.][A-Za-z0-9_/.:-]*", value) or (
        key == "data.sheet" and value.isdigit()
    )
    if parses and (already_quoted or is_list or is_plain or "${" in value):
        return value
    return (
        ",".join(map(quote, value.split(","))) if sweeping and len(value) > 1 and not exists else quote(value)
    )


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except OverrideParseException:
        return False
    return True


def _exists(value: str) -> bool:
    try:
        return Path(value).expanduser().exists()
    except (OSError, RuntimeError):  # no such name is possible
        return False
