import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import {
  EXAMPLE_DASHBOARD,
  VISITS,
  button,
  downloaded,
  eventually,
  grouped,
  open,
  picture,
  run,
  serve,
  shows,
  write,
} from "./support.mjs";

const url = await serve();

async function execute(page, sql) {
  await page.getByLabel("SQL", { exact: true }).fill(sql);
  await page.keyboard.press("Control+Enter");
}

test("the editor shows errors, tables and charts", async (t) => {
  const page = await open(t, `${url}/#/sql`);
  await execute(page, 'select "<i>nope</i>" from visits');
  assert.match(await page.getByRole("alert").textContent(), /<i>nope<\/i>/);
  await execute(page, "select '$from; limit' as a, 9223372036854775807 as b, null as c; -- the end");
  await shows(page.locator("td"), "$from; limit", "9223372036854775807", "NULL");

  await execute(page, "select time from visits order by time desc");
  await page.getByText("Only the first 10,000 rows").waitFor();
  const json = await downloaded(page, () => page.getByLabel("Download").selectOption("json"));
  assert.equal(JSON.parse(json).rows.length, VISITS.length);

  await execute(
    page,
    "select date_trunc($unit, time) as period, device, count(*) as requests\nfrom visits\nwhere time >= $from and time < $to -- follows the picker\ngroup by 1, 2",
  );
  await button(page, "line").click();
  await page.reload();
  await shows(page.locator(".legend .key"), "desktop", "phone", "tablet");
  assert.equal(await page.locator(".curve").count(), 3);
});

test("a chart is saved, and an edit of an outdated dashboard is refused", async (t) => {
  const page = await open(t, `${url}/#/sql?chart=bar&sql=select device, count(*) n from visits group by 1`);
  await button(page, "Save to dashboard").click();
  await page.getByLabel("Chart title").fill("Devices");
  await page.getByRole("textbox", { name: "Dashboard title" }).fill("My board");
  await picture(page, "dialog");
  await button(page, "Save").click();
  await page.waitForURL(/dashboards\/local\/my-board/);
  await eventually(() => page.locator(".marks rect").count(), 3);

  const other = await open(t, page.url());
  await button(other, "Edit Devices").click();
  await button(page, "Settings").click();
  await page.getByLabel("Title", { exact: true }).fill("Renamed");
  await button(page, "Save").click();
  await shows(page.locator("h1"), "Renamed");
  await button(other, "Save to dashboard").click();
  await button(other, "Save").click();
  assert.match(await other.getByRole("alert").textContent(), /someone else has changed/);

  await button(page, "Delete").click();
  await button(page.getByRole("dialog"), "Delete").click();
  await page.getByText("No dashboards yet").waitFor();
});

test("of simultaneous edits on two replicas exactly one is saved", async () => {
  const replicas = [url, await serve()];
  const put = (title, revision, replica = 0, name = "race") =>
    fetch(`${replicas[replica]}/v1/dashboards/local/${name}?revision=${revision}`, {
      method: "PUT",
      body: JSON.stringify({ title, panels: [] }),
    });
  assert.equal((await put("first", 0)).status, 200);
  const statuses = (await Promise.all([0, 1, 2, 3, 4, 5].map((n) => put(`edit ${n}`, 1, n % 2)))).map(
    ({ status }) => status,
  );
  assert.deepEqual(statuses.toSorted(), [200, 409, 409, 409, 409, 409]);
  const { dashboard } = await (await fetch(`${url}/v1/dashboards/local/race`)).json();
  assert.equal(dashboard.title, `edit ${statuses.indexOf(200)}`);
  assert.deepEqual(
    [(await put("again", 0)).status, (await put(" ", 2)).status, (await put("a", 0, 0, "a%2Fb")).status],
    [409, 400, 400],
  );
});

test("the example dashboard is imported and its charts share a time range", async (t) => {
  const page = await open(t, `${url}/#/dashboards`);
  await button(page, "Import").click();
  await page.getByLabel("JSON file").setInputFiles(EXAMPLE_DASHBOARD);
  await button(page.getByRole("dialog"), "Import").click();
  const requests = page.locator(".figures strong").first();
  await shows(requests, grouped(VISITS.length));

  await page.getByLabel("Time range").selectOption("");
  await page.getByLabel("From (UTC)").fill("2026-03-04T00:00");
  await page.getByLabel("To (UTC)").fill("2026-03-07T00:00");
  await button(page, "Apply").click();
  const within = VISITS.filter(({ time }) => time >= "2026-03-04" && time < "2026-03-07");
  await shows(requests, grouped(within.length));
  await shows(page.locator(".ranking li").first(), `/${grouped(within.filter((row) => row.url === "/").length)}`);
  await shows(page.getByRole("alert"));
  const exported = JSON.parse(await downloaded(page, () => button(page, "Export").click()));
  const sqlOf = ({ panels }) => panels.map(({ sql }) => sql);
  assert.deepEqual(sqlOf(exported), sqlOf(JSON.parse(readFileSync(EXAMPLE_DASHBOARD))));
});

test("a dashboard refreshes itself", async (t) => {
  const load = (name) => (write(name, `file\n${name}\n`), run("load", "growing", name));
  load("a.csv");
  const body = JSON.stringify({
    title: "Growth",
    panels: [{ title: "Rows", chart: "number", sql: "select count(*) from growing" }],
  });
  await fetch(`${url}/v1/dashboards/local/growth`, { method: "PUT", body });
  const page = await open(t, `${url}/#/dashboards/local/growth?refresh=1s`);
  await shows(page.locator(".figures strong"), "1");
  load("b.csv");
  await shows(page.locator(".figures strong"), "2");
});
