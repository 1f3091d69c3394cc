// ioredis and node-redis with their default options, against the server whose URL is the argument.
const assert = require("node:assert/strict");
const IoRedis = require("ioredis");
const { createClient } = require("redis");

const url = process.argv[2];

async function check(kind, run, transaction) {
  assert.deepEqual(await run(["LIKE", kind, "18446744073709551615", "ann", "AT", "5"]), [1, 1, 1]);
  assert.equal(await run(["RECORD", kind, "43", "ann"]), null);
  assert.deepEqual(await run(["USERLIKES", kind, "ann"]), [1, null, [["18446744073709551615", 5]]]);
  const users = Array.from({ length: 5000 }, (_, user) => user);
  const replies = await Promise.all(users.map((user) => run(["LIKE", kind, "1", `${user}`])));
  assert.deepEqual(replies, users.map((user) => [user + 1, 1, 1]));
  const both = [["UNLIKE", kind, "1", "0"], ["COUNTS", kind, "1"]];
  assert.deepEqual(await transaction(both), [[4999, 0, 1], [4999]]);
  await assert.rejects(run(["BUMP", kind, "1"]), /WRONGTYPE/);
}

async function main() {
  const io = new IoRedis(url).on("error", assert.ifError);
  await check("ioredis", (words) => io.call(...words), async (commands) => {
    const results = await commands.reduce((multi, words) => multi.call(...words), io.multi()).exec();
    return results.map(([, reply]) => reply);
  });
  await io.quit();

  const node = await createClient({ url }).on("error", assert.ifError).connect();
  await check("node-redis", (words) => node.sendCommand(words), (commands) =>
    commands.reduce((multi, words) => multi.addCommand(words), node.multi()).exec());
  await node.close();
  console.log("ok");
}

main();
