"""Writes `models.py` and `_async/routes.py` from the OpenAPI document, and then `_sync` from `_async`."""

import json
import keyword
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import unasync

FOLDER = Path(__file__).resolve().parent
PACKAGE = FOLDER / "src" / "davit"
NOTICE = "# Written by generate.py. Do not edit.\n"
JSON = "application/json"
SCALARS = {"string": "str", "integer": "int", "boolean": "bool", "array": "list[str]"}
# The names that `unasync` does not know of. Beside these, each of our own classes loses its `Async`.
SYNC_NAMES = {
    "aclose": "close",
    "aclosing": "closing",
    "aiter_bytes": "iter_bytes",
    "aiter_sse": "iter_sse",
    "anyio": "time",
    "aread": "read",
    "asyncio": "sync",
    "AsyncClient": "Client",
    "AsyncExitStack": "ExitStack",
    "enter_async_context": "enter_context",
}

Schema = dict[str, Any]


def identifier(name: str) -> str:
    name = name.lower().replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) else name


def model(schema: Schema, name: str, schemas: dict[str, Schema]) -> str:
    """The type of a schema. One that has no name in the document is added to `schemas`."""
    if "oneOf" in schema:
        choices = [choice for choice in schema["oneOf"] if choice.get("type") != "null"]
        return " | ".join(model(choice, name, schemas) for choice in choices)
    if "$ref" in schema:
        return "models." + str(schema["$ref"]).rsplit("/", 1)[1].replace("_", "")
    schemas[name] = schema
    return f"models.{name}"


def methods(verb: str, path: str, operation: Schema, schemas: dict[str, Schema]) -> list[str]:
    """A method for an operation's JSON, and one called `…_stream` for its events or bytes."""
    name = operation["operationId"]
    title = name.title().replace("_", "")
    positional, named = ["self"], []
    given: dict[str, list[str]] = {"path": [], "query": [], "header": []}
    # A path's parameters are positional, in the path's own order.
    parameters = sorted(operation.get("parameters", []), key=lambda it: path.find(f"{{{it['name']}}}"))
    for parameter in parameters:
        own, schema = identifier(parameter["name"]), parameter["schema"]
        if parameter["in"] == "path" and sum(other["name"] == own for other in parameters) > 1:
            own = "target"
        kind = SCALARS.get(str(schema.get("type")), "str")
        given[parameter["in"]].append(f"{parameter['name']!r}: {own}")
        if parameter["in"] == "path":
            positional.append(f"{own}: str")
        else:
            named.append(f"{own}: {kind}" if parameter.get("required") else f"{own}: {kind} | None = None")
    arguments = [repr(verb.upper()), repr(path), *(f"{place}={{{', '.join(it)}}}" for place, it in given.items() if it)]
    body = operation.get("requestBody", {})
    if JSON in body.get("content", {}):
        kind = model(body["content"][JSON]["schema"], f"{title}Body", schemas)
        positional.append(f"body: {kind}" if body.get("required") else f"body: {kind} | None = None")
        arguments.append("json=body")
    elif body:
        positional.append("body: bytes")
        arguments.append("content=body")

    successes = [answer for status, answer in operation["responses"].items() if status.startswith("2")]
    contents = [item for answer in successes for item in answer.get("content", {}).items()]
    kinds = [model(content["schema"], f"{title}Answer", schemas) for media, content in contents if media == JSON]
    returned = " | ".join(dict.fromkeys(" | ".join(kinds).split(" | "))) or "None"
    stream = next((media for media, _ in contents if media != JSON), None)
    signature, call = ", ".join([*positional, *(["*", *named] if named else [])]), ", ".join(arguments)
    summary = f'        """{operation.get("summary", title)}."""\n'
    written = []
    if kinds or not stream:
        answer = f"cast({returned!r}, await self.send({call}))"
        written.append(f"    async def {name}({signature}) -> {returned}:\n{summary}        return {answer}\n")
    if stream:
        opened = f"await self.open({call}, accept={stream!r})"
        written.append(
            f"    async def {name}_stream({signature}) -> httpx.Response:\n{summary}        return {opened}\n"
        )
    return written


def write_routes(document: Schema) -> None:
    lines = [
        NOTICE,
        "from typing import cast\n\nimport httpx\n\nfrom .. import models\nfrom .transport import AsyncTransport\n\n",
        'class AsyncRoutes(AsyncTransport):\n    """Every route, by its `operationId`. A refusal is raised."""\n',
    ]
    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            lines += methods(verb, path, operation, document["components"]["schemas"])
    (PACKAGE / "_async" / "routes.py").write_text("\n".join(lines))


def write_models(document: Schema) -> None:
    schemas = document["components"]["schemas"]
    # The document spells out each page's items, which would give them a second class.
    for name, schema in schemas.items():
        if name.startswith("Page_") and name.removeprefix("Page_") in schemas:
            schema["properties"]["items"]["items"] = {"$ref": f"#/components/schemas/{name.removeprefix('Page_')}"}
    options = "--input-file-type openapi --output-model-type typing.TypedDict --target-python-version 3.11"
    options += " --no-use-closed-typed-dict --strict-nullable --use-field-description --formatters builtin"
    command = [sys.executable, "-m", "datamodel_code_generator", *options.split(), "--custom-file-header", NOTICE]
    output = ["--output", str(PACKAGE / "models.py")]
    subprocess.run([*command, *output], input=json.dumps({**document, "paths": {}}), text=True, check=True)


def write_sync() -> None:
    sources, target = sorted((PACKAGE / "_async").glob("*.py")), PACKAGE / "_sync"
    classes = {name for source in sources for name in re.findall(r"^class Async(\w+)", source.read_text(), re.M)}
    names = SYNC_NAMES | {f"Async{name}": name for name in classes}
    shutil.rmtree(target, ignore_errors=True)
    unasync.unasync_files(map(str, sources), [unasync.Rule(str(PACKAGE / "_async"), str(target), names)])
    for written in target.glob("*.py"):
        written.write_text(NOTICE + written.read_text().removeprefix(NOTICE))


def main() -> None:
    document = json.loads((FOLDER.parent / "edge" / "openapi.json").read_text())
    write_routes(document)
    write_models(document)
    write_sync()
    for action in (["check", "--select", "I", "--fix"], ["format"]):
        subprocess.run([sys.executable, "-m", "ruff", *action, "--quiet", "--no-cache", PACKAGE], check=True)


if __name__ == "__main__":
    main()
