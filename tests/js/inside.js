// Works inside a sandbox with the client. The same function runs in Node, in Bun and in a Worker.

function expect(what, found, wanted) {
  const [left, right] = [found, wanted].map((value) => JSON.stringify(value));
  if (left !== right) throw new Error(`${what}: ${left}, and not ${right}`);
}

/** `cutStreams` makes the next stream from the API break after its first piece. */
export async function workInside(davit, name, image, cutStreams) {
  await davit.sandboxes.put(name, { image, resources: { cpu: "10m", memory: "64Mi" } });
  const sandbox = davit.sandbox(name);
  const { files, processes } = sandbox;

  await files.mkdir("/app");
  const changes = await files.watch("/app");
  await sandbox.exec("touch /app/empty");
  expect("a change", (await changes.next()).value, { type: "created", path: "/app/empty" });
  await changes.return();
  await files.upload("/app/draft", new Blob(["Hello"]).stream(), { mode: "600" });
  await files.move("/app/draft", "/app/index.html");
  await files.remove("/app/empty");
  const listed = (await Array.fromAsync(files.list("/app"))).map(({ name, mode }) => [name, mode]);
  expect("the folder", listed, [["index.html", "600"]]);
  expect("a search", (await files.search("/app", { content: "ell" })).items[0].text, "Hello");
  expect("a download", await (await files.download("/app/index.html")).text(), "Hello");
  expect("a refusal", await files.download("/none").catch((error) => error.code), "file_not_found");

  const session = sandbox.session("main");
  await session.exec("cd /app; PORT=5173");
  await session.exec("httpd -p 127.0.0.1:$PORT");
  await session.delete();
  expect(
    "the ports",
    (await sandbox.ports()).map(({ port }) => port),
    [5173, 8080],
  );
  expect("a link", (await sandbox.url(5173)).match(/--5173\.apps\.test\/\?davit_token=dvt_/)?.length, 1);

  const echo = await processes.start({ command: "echo one; cat; exit 4", stdin: true });
  const messages = [];
  cutStreams?.();
  for await (const message of processes.attach(echo.id).stream()) {
    messages.push(message.data ?? message.exit_code);
    if (message.data === "one\n") await echo.write(new TextEncoder().encode("two\n"), { close: true });
  }
  expect("the stream", messages, ["one\n", "two\n", 4]);
  const sleeper = await processes.start(["sleep", "900"]);
  await sleeper.signal("TERM");
  expect("a signal", [(await sleeper.wait()).exit_code, (await processes.list()).length], [143, 2]);

  const readUntil = async (terminal, words) => {
    let shown = "";
    for await (const message of terminal) {
      if (message.type === "end") return message.exit_code;
      shown += new TextDecoder().decode(message.data);
      if (shown.includes(words)) return words;
    }
  };
  const first = await sandbox.terminal({ cols: 90, rows: 20 });
  first.resize(91, 21);
  first.write("CODE=9; stty size\r");
  expect("a terminal", await readUntil(first, "21 91"), "21 91");
  const again = await sandbox.terminal({ process: first.process.id });
  again.write("exit $CODE\r");
  expect("its end", await readUntil(again, "never"), 9);
  await davit.sandboxes.delete(name);
}
