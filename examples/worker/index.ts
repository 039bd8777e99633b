// Gives each user a sandbox that keeps their files, and sleeps when they are away.
//
//   curl https://sandbox-per-user.example.workers.dev -H "Authorization: Bearer $SESSION" -d 'echo hi >> notes; cat notes'

import { Davit, DavitError, JobFailed, type SandboxSpec } from "davit-client";

interface Env {
  DAVIT: Fetcher;
  DAVIT_KEY: string;
  IMAGE: string;
}

/** Put your own sign-in here. As it is, anyone who makes up a session is a user: give the project a quota. */
async function userOf(request: Request): Promise<string | undefined> {
  const session = request.headers.get("authorization")?.match(/^Bearer (.{16,})$/)?.[1];
  if (!session) return undefined;
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(session));
  return [...new Uint8Array(digest, 0, 16)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function run(env: Env, user: string, command: string): Promise<Response> {
  const { sandboxes } = new Davit({ service: env.DAVIT, key: env.DAVIT_KEY });
  const spec: SandboxSpec = {
    image: env.IMAGE,
    command: ["sleep", "2147483647"],
    volumes: [{ name: "home", path: "/home/user", size: "100Mi" }],
    idle: { after: "5m", action: "pause" },
    labels: { user },
  };
  const sandbox = await sandboxes.put(`user-${user}`, spec, { wait: false });
  // It waits for one that is new, wakes one that is asleep, and tries again with one that has failed.
  await sandboxes.act(sandbox.id, "start");
  const { exit_code, stdout, stderr } = await sandboxes.exec(sandbox.id, {
    command,
    workdir: "/home/user",
    timeout: "20s",
  });
  return Response.json({ exit_code, stdout, stderr });
}

export default {
  async fetch(request, env): Promise<Response> {
    const user = await userOf(request);
    if (!user) return new Response("Sign in first.\n", { status: 401 });
    if (request.method !== "POST") return new Response("POST a shell command.\n", { status: 405 });
    try {
      return await run(env, user, await request.text());
    } catch (error) {
      if (!(error instanceof DavitError || error instanceof JobFailed)) throw error;
      return Response.json({ error: error.code }, { status: 502 });
    }
  },
} satisfies ExportedHandler<Env>;
