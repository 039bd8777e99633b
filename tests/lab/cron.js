// workerd fires no cron triggers by itself. This Worker calls the edge's `scheduled` handler for `?time=MS`.
export default {
  async fetch(request, env) {
    const scheduledTime = new Date(Number(new URL(request.url).searchParams.get("time")));
    return Response.json(await env.EDGE.scheduled({ scheduledTime, cron: "* * * * *" }));
  },
};
