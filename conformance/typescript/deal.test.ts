import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { play, RCTP_BIN } from "./deal.ts";

await test("agents on outside libraries complete a deal", { timeout: 120_000 }, async (t) => {
  const dir = await mkdtemp(join(tmpdir(), "rctp-"));
  const sandbox = spawn(RCTP_BIN, ["sandbox", "--dir", dir, "--port", "0"], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  t.after(async () => {
    if (sandbox.kill("SIGTERM")) await once(sandbox, "exit");
    await rm(dir, { recursive: true });
  });
  await once(sandbox, "spawn");
  while (!existsSync(join(dir, "sandbox.json"))) {
    assert.equal(sandbox.exitCode ?? sandbox.signalCode, null, "the sandbox stopped before it was ready");
    await sleep(100);
  }

  const lines: string[] = [];
  const deal = await play(dir, (line) => lines.push(line));

  assert.equal(deal.status, "released");
  assert.deepEqual(deal.deal_terms.price, { amount: 45000, currency: "SGD" });
  assert.ok(lines.includes('offer 150: forbid;action="offer.create";reason=below_floor'));
  const asks = lines.filter((line) => line.includes(": ask;")).map((line) => line.split(":")[0]);
  assert.deepEqual(asks, ["list at 500", "accept", "commit to ship"]);
});
