// Runs `inside.js` in a Worker.

import { Davit } from "davit-client";
import { workInside } from "./inside.js";

export default {
  async fetch(request, env) {
    if (request.method !== "POST") return new Response();
    const davit = new Davit({ service: env.DAVIT, key: env.DAVIT_KEY });
    const worked = workInside(davit, "worker", env.IMAGE).then(() => "passed in a Worker");
    return new Response(await worked.catch((error) => error.stack));
  },
};
