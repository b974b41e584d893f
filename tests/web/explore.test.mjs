import assert from "node:assert/strict";
import { test } from "node:test";
import { MARKUP, ODD_COLUMN } from "./data.mjs";
import { VISITS, button, downloaded, eventually, grouped, open, picture, serve, shows } from "./support.mjs";

const url = await serve();
const total = (page, keeps) => shows(page.locator(".total"), `${grouped(VISITS.filter(keeps).length)} rows`);
const facet = (page, name) => page.getByRole("region", { name, exact: true });

test("facets filter and exclude, and the URL keeps them", async (t) => {
  const page = await open(t, `${url}/#/explore/visits`);
  await total(page, () => true);
  await facet(page, "device").getByTitle("phone", { exact: true }).click();
  await total(page, (row) => row.device === "phone");
  await facet(page, "device").getByTitle("desktop", { exact: true }).click();
  await total(page, (row) => row.device !== "tablet");
  await button(page, "Exclude country Germany").click();
  const kept = (row) => row.device !== "tablet" && row.country !== "Germany";
  await total(page, kept);
  await page.reload();
  await total(page, kept);
  const found = VISITS.filter((row) => kept(row) && row.status === 200).length;
  await shows(facet(page, "status").getByTitle("200", { exact: true }), `200${grouped(found)}`);
  await picture(page, "explore");

  await page.keyboard.press("/");
  await page.keyboard.type("Kettle\n");
  await total(page, (row) => kept(row) && row.url.includes("kettle"));
  await page.goBack();
  await total(page, kept);
  await page.getByLabel("Search", { exact: true }).fill("absent");
  await button(page, "Search").click();
  await page.getByText("No rows match").waitFor();
});

test("dragging zooms the histogram", async (t) => {
  const page = await open(t, `${url}/#/explore/visits`, { colorScheme: "dark" });
  const box = await page.locator(".chart svg").boundingBox();
  await page.mouse.move(box.x + box.width * 0.6, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * 0.75, box.y + 50);
  await page.mouse.up();
  await page.waitForURL(/range=/);
  const [from, to] = new URLSearchParams(page.url().split("?")[1]).get("range").split("..").map(Date.parse);
  assert.ok(to - from > 20 * 36e5 && to - from < 30 * 36e5);
  await total(page, (row) => Date.parse(row.time) >= from && Date.parse(row.time) < to);
  await page.getByText("15m per bar").waitFor();
  await page.locator(".chart svg").press("ArrowRight");
  const first = VISITS.filter(
    ({ time }) => Date.parse(time) >= from && Date.parse(time) < (Math.floor(from / 9e5) + 1) * 9e5,
  );
  await shows(page.locator(".tip b"), String(first.length));
});

test("stored text stays text and integers keep their digits", async (t) => {
  const page = await open(
    t,
    `${url}/#/explore/odd?facets=${encodeURIComponent(JSON.stringify(["id", ODD_COLUMN, "tags", "ok", "sizes", "price", "day", "at"]))}`,
  );
  await page.getByRole("cell", { name: MARKUP }).click();
  await page.getByRole("definition").getByText(MARKUP).waitFor();
  assert.equal(await page.locator("main img, main b").count(), 0);
  const cases = [
    ["id", "9007199254740993", "2 rows"],
    [ODD_COLUMN, "' or 1=1 --", "1 row"],
    ["tags", "t0", "3 rows"],
    ["ok", "true", "2 rows"],
    ["sizes", "3", "1 row"],
    ["price", "1.10", "1 row"],
    ["day", "2026-03-02", "1 row"],
    ["at", "2026-03-01 00:00:01.500", "1 row"],
  ];
  for (const [column, value, rows] of cases) {
    await facet(page, column).getByTitle(value, { exact: true }).click();
    await shows(page.locator(".total"), rows);
    await page.getByTitle("Remove this filter").click();
    await shows(page.locator(".total"), "5 rows");
  }
  await button(page, "id").click();
  await eventually(
    () => page.locator("tbody td:nth-child(2)").allTextContents(),
    ["9007199254740993", "9007199254740993", "9007199254740992", "-5", "-5"],
  );
  const csv = await downloaded(page, () => page.getByLabel("Download").selectOption("spreadsheet"));
  assert.match(csv, /9007199254740993/);
  assert.match(csv, /'=1\+1/);
  assert.doesNotMatch(csv, /(^|,)"?[=@]/m);
});
