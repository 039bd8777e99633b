// The benchmark's peer. Prints no-op jobs a second or, singly, the median milliseconds from enqueue to handler.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Queue, Worker } from "bullmq";

const [port, jobs, concurrency, singly] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };

async function rate(queue, worker) {
  await queue.addBulk(Array.from({ length: jobs }, () => ({ name: "noop", data: {} })));
  let left = jobs;
  const drained = new Promise((resolve) => worker.on("completed", () => --left || resolve()));
  const began = performance.now();
  worker.run();
  await drained;
  return jobs / ((performance.now() - began) / 1000);
}

async function wait(queue, worker) {
  worker.run();
  const waits = [];
  for (let count = 0; count < jobs; count++) {
    await sleep(2);
    const [began, completed] = [performance.now(), once(worker, "completed")];
    await queue.add("noop", {});
    waits.push((await completed)[1] - began);
  }
  return waits.sort((a, b) => a - b)[jobs >> 1];
}

async function measure(name, how) {
  const queue = new Queue(name, { connection });
  const worker = new Worker(name, async () => performance.now(), { connection, concurrency, autorun: false });
  await worker.waitUntilReady();
  const figure = await how(queue, worker);
  await Promise.all([worker.close(), queue.close()]);
  return figure;
}

await measure("warm-up", singly ? wait : rate);
console.log(await measure("measured", singly ? wait : rate));
