// A real server on a store of generated data, and a browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ODD_LINES, visits } from "./data.mjs";

const { chromium } = createRequire(join(process.env.WEB_TOOLS, "package.json"))("playwright-core");
const PATIENCE = 15_000;

export const VISITS = visits();
export const EXAMPLE_DASHBOARD = new URL("../../examples/visits.dashboard.json", import.meta.url).pathname;

const folder = mkdtempSync(join(tmpdir(), "shardmill-web-"));
const options = { cwd: folder, env: { ...process.env, SHARDMILL_STORE: join(folder, "store") } };
const children = [];
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

export const write = (name, content) => writeFileSync(join(folder, name), content);
export const run = (...args) =>
  execFileSync(process.env.SHARDMILL, args, { ...options, encoding: "utf8", stdio: "pipe" });

export function start(...args) {
  const child = spawn(process.env.SHARDMILL, args, { ...options, stdio: "ignore" });
  children.push(child);
  child.unref();
  return child;
}

write("visits.jsonl", VISITS.map((row) => JSON.stringify(row)).join("\n"));
write("odd.jsonl", ODD_LINES.join("\n"));
run("load", "visits", "visits.jsonl", "--time", "time");
run("load", "odd", "odd.jsonl", "--type", "price=decimal(5,2)");

/** Retries until `read` gives `expected`. */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE; ; await sleep(50)) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export async function serve(...flags) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const address = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), "close");
  start("serve", "--listen", address, ...flags);
  await eventually(async () => (await fetch(`http://${address}/readyz`)).status, 200);
  return `http://${address}`;
}

/** A page whose test fails on any uncaught error or breach of the content security policy. */
export async function open(test, url, settings = {}) {
  const context = await browser.newContext({
    viewport: { width: 1360, height: 820 },
    timezoneId: "Asia/Tokyo",
    ...settings,
  });
  context.setDefaultTimeout(PATIENCE);
  const [page, problems] = [await context.newPage(), []];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && problems.push(message.text()),
  );
  test.after(async () => {
    await picture(page, test.name.replaceAll(/\W+/g, "-"));
    await context.close();
    assert.deepEqual(problems, []);
  });
  await page.goto(url);
  return page;
}

export async function picture(page, name) {
  if (!process.env.SCREENSHOTS) return;
  await sleep(400);
  await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

export const shows = (locator, ...texts) => eventually(() => locator.allTextContents(), texts);
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const grouped = (count) => count.toLocaleString("en");

export async function downloaded(page, cause) {
  const [download] = await Promise.all([page.waitForEvent("download"), cause()]);
  return readFileSync(await download.path(), "utf8");
}
