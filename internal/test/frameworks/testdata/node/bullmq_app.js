// An application on BullMQ, with the queue "mail". The package's doc.go describes how the tests talk to it.
const fs = require("node:fs");
const readline = require("node:readline");
const bullmq = require("bullmq");
const { Redis } = require("ioredis");

const realNow = Date.now;
Date.now = () => realNow() + Number(process.env.CLOCK_SHIFT) * 1000;

const connection = { host: "127.0.0.1", port: Number(process.env.REDIS_PORT) };
const body = "x".repeat(200);

/** @param {bullmq.Job<{ number: number }>} job */
async function perform(job) {
  await job.log("sending");
  if (fs.existsSync("broken")) {
    throw new Error("the mail server is down");
  }
  fs.appendFileSync("runs", `${job.data.number}\n`);
  return body;
}

async function answer() {
  const queue = new bullmq.Queue("mail", { connection });
  let heard = 0;

  /**
   * @param {string} first
   * @param {string} end
   * @param {bullmq.BulkJobOptions} opts
   */
  async function add(first, end, opts) {
    const numbers = Array.from({ length: Number(end) - Number(first) }, (_, i) => Number(first) + i);
    await queue.addBulk(numbers.map((number) => ({ name: "send", data: { number, body }, opts })));
  }

  /** @type {Record<string, (...words: string[]) => Promise<unknown>>} */
  const verbs = {
    add: (first, end) => add(first, end, {}),
    schedule: (first, end, seconds) => add(first, end, { delay: Number(seconds) * 1000 }),
    count: (state) => queue.getJobCountByTypes(/** @type {bullmq.JobType} */ (state)),
    retry: () => queue.retryJobs(),
    // This counts only the jobs whose data is there.
    whole: async (state) => (await queue.getJobs(/** @type {bullmq.JobType} */ (state))).length,
    async listen() {
      const [[last]] = await new Redis(connection).xrevrange(queue.toKey("events"), "+", "-", "COUNT", 1);
      new bullmq.QueueEvents("mail", { connection, lastEventId: last }).on("completed", () => heard++);
    },
    heard: async () => heard,
    async flow(child, parent) {
      const flows = new bullmq.FlowProducer({ connection });
      /** @param {string} number */
      const job = (number) => ({ name: "send", queueName: "mail", data: { number: Number(number), body } });
      await flows.add({ ...job(parent), children: [job(child)] });
      await flows.close();
    },
  };

  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, ...words] = line.split(" ");
    console.log(`= ${(await verbs[verb](...words)) ?? ""}`);
  }
}

if (process.argv[2] === "work") {
  const worker = new bullmq.Worker("mail", perform, { connection, concurrency: 8 });
  process.once("SIGTERM", () => worker.close());
} else {
  answer();
}
