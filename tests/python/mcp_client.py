"""Drives `davit mcp` with the official client. The arguments are the `davit` program and an image with `httpd`."""

import asyncio
import json
import os
import sys
import urllib.request

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

davit, image = sys.argv[1:]


async def work(session):
    async def call(tool, **arguments):
        result = await session.call_tool(tool, arguments)
        assert not result.is_error, result
        return json.loads(result.content[0].text)

    async def refusal(tool, **arguments):
        result = await session.call_tool(tool, arguments)
        assert result.is_error, result
        return result.content[0].text

    tools = (await session.list_tools()).tools
    assert len(tools) == 9
    for tool in tools:
        assert tool.description and all(it["description"] for it in tool.input_schema["properties"].values()), tool

    assert (await call("create_sandbox", name="a"))["template"] == "web"
    assert (await call("create_sandbox", name="b", image=image))["state"] == "ready"
    text = "a" + "ü" * 30_000
    await call("write_file", sandbox="a", path="/work/index.html", text=text)
    first = await call("read_file", sandbox="a", path="/work/index.html")
    rest = await call("read_file", sandbox="a", path="/work/index.html", offset=first["next_offset"])
    assert (first["text"] + rest["text"], rest["next_offset"]) == (text, None)
    assert "not UTF-8" in await refusal("read_file", sandbox="a", path="/bin/busybox")
    listed = await call("list_files", sandbox="a", path="/work")
    assert listed["files"] == [{"name": "index.html", "type": "file", "size": 60_001}]

    ran = await call("run_command", sandbox="b", command="seq 200000; echo no >&2; exit 3")
    assert (ran["exit_code"], ran["stderr"]) == (3, "no\n")
    assert ran["stdout"].startswith("1\n2\n") and ran["stdout"].endswith("200000\n") and len(ran["stdout"]) < 17_000
    assert (await call("run_command", sandbox="b", command="sleep 600", timeout_seconds=1))["timed_out"]

    await call("run_command", sandbox="a", command="httpd -f -p 3000", workdir="/work", background=True)
    await call("run_command", sandbox="a", command="until nc -z 127.0.0.1 3000; do sleep 0.1; done")
    with urllib.request.urlopen((await call("preview_url", sandbox="a", port=3000))["url"]) as page:
        assert page.read().decode() == text

    fork = (await call("fork_sandbox", sandbox="a"))["name"]
    assert (await call("run_command", sandbox=fork, command="ls /work"))["stdout"] == "index.html\n"
    assert [it["name"] for it in (await call("list_sandboxes"))["sandboxes"]] == [fork, "b", "a"]
    assert "not_found" in await refusal("delete_sandbox", sandbox="anothers")
    assert "not a sandbox's name" in await refusal("delete_sandbox", sandbox="anothers?project=default")
    for name in [fork, "b", "a"]:
        await call("delete_sandbox", sandbox=name)


async def main():
    server = StdioServerParameters(command=davit, args=["mcp", "--template", "web"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await work(session)
    print("passed")


asyncio.run(main())
