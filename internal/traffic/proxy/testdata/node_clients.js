// @ts-check
// Counts in a hash through the proxy, one round for each line of input, and prints the count.
const assert = require("node:assert");
const readline = require("node:readline");

/** @type {Record<string, (port: number) => Promise<() => Promise<unknown>>>} */
const libraries = {
  async ioredis(port) {
    const client = new (require("ioredis").Redis)({ host: "127.0.0.1", port, connectionName: "io", connectTimeout: 120000 });
    return async () => {
      const replies = await client.multi().hincrby("profile:1", "ioredis", 0).hgetall("other").exec();
      assert.deepStrictEqual(replies?.[1], [null, {}]);
      const refused = await client.multi().hincrby("profile:1", "ioredis", 1).dbsize().exec().catch((error) => error);
      assert.match(String(refused), /KTREFUSED/);
      const [count, all] = await Promise.all([client.hincrby("profile:1", "ioredis", 1), client.hgetall("profile:1")]);
      assert.deepStrictEqual([all.e7, all.ioredis], ["7", String(count)]);
      return count;
    };
  },
  async "node-redis"(port) {
    const client = await require("redis").createClient({ socket: { host: "127.0.0.1", port, connectTimeout: 120000 }, RESP: 3 }).connect();
    return async () => {
      const [count] = await client.multi().hIncrBy("profile:1", "node-redis", 1).exec();
      const all = await client.hGetAll("profile:1");
      assert.deepStrictEqual([all.e7, all["node-redis"]], ["7", String(count)]);
      return count;
    };
  },
};

libraries[process.argv[2]](Number(process.argv[3])).then(async (round) => {
  for await (const _ of readline.createInterface({ input: process.stdin })) {
    console.log(await round());
  }
  process.exit(0);
});
