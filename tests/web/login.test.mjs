import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { startIssuer } from "./issuer.mjs";
import { EXAMPLE_DASHBOARD, VISITS, button, grouped, open, serve, shows, write } from "./support.mjs";

const token = (name, teams) => `
[[tokens]]
name = "${name}"
teams = ${JSON.stringify(teams)}
sha256 = "${createHash("sha256").update(`secret-${name}`).digest("hex")}"`;

write(
  "access.toml",
  `[oidc]
issuer = "${await startIssuer({ sub: "analyst", groups: ["tokyo"] })}"
audience = "shardmill"
client_id = "page"

[teams."Shop floor"]
groups = ["tokyo"]
datasets.visits = { filter = "country = 'Japan'", hide = ["client"] }

[teams.platform]
datasets."*" = { right = "admin" }
${token("owner", ["platform", "Shop floor"])}
${token("outsider", ["platform"])}`,
);
const url = await serve("--access", "access.toml");
const as = (name, path, request) =>
  fetch(`${url}/v1/${path}`, { headers: { Authorization: `Bearer secret-${name}` }, ...request });
const [place, body] = ["dashboards/Shop%20floor/traffic", readFileSync(EXAMPLE_DASHBOARD)];
assert.equal((await as("owner", place, { method: "PUT", body })).status, 200);

test("a token logs in and out", async (t) => {
  const page = await open(t, `${url}/#/${place}`);
  await page.getByLabel("Token").fill("wrong");
  await button(page, "Log in").click();
  assert.match(await page.getByRole("alert").textContent(), /does not know this token/);
  await page.getByLabel("Token").fill("secret-owner ");
  await button(page, "Log in").click();
  await shows(page.locator(".figures strong").first(), grouped(VISITS.length));
  await button(page, "Log out").click();
  await page.getByLabel("Token").waitFor();
});

test("single sign-on returns to the link, and charts have the viewer's rights", async (t) => {
  const page = await open(t, `${url}/?code=granted&state=stale`);
  assert.match(await page.getByRole("alert").textContent(), /not started in this tab/);
  await page.goto(`${url}/#/${place}`);
  await button(page, "Continue with single sign-on").click();
  await shows(
    page.locator(".figures strong").first(),
    grouped(VISITS.filter(({ country }) => country === "Japan").length),
  );
  assert.equal(page.url(), `${url}/#/${place}`);
  await page.getByRole("link", { name: "Explore" }).click();
  await shows(page.locator("th"), "time", "url", "status", "country", "device", "bytes");
  await page.goto(`${url}/#/datasets/visits`);
  await page.getByText("served here").waitFor();
});

test("only its team sees or changes a dashboard", async () => {
  for (const request of [{}, { method: "PUT", body }, { method: "DELETE" }]) {
    assert.equal((await as("outsider", `${place}?revision=1`, request)).status, 403);
    assert.equal((await as("nobody", `${place}?revision=1`, request)).status, 401);
  }
  const count = async (name) => (await (await as(name, "dashboards")).json()).dashboards.length;
  assert.deepEqual([await count("owner"), await count("outsider")], [1, 0]);
});
