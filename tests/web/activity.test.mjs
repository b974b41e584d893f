import { once } from "node:events";
import { test } from "node:test";
import { VISITS, grouped, open, picture, run, serve, shows, start, write } from "./support.mjs";

const url = await serve("--group", "canary");
const card = (page, title) => page.locator(".card", { has: page.getByRole("heading", { name: title, exact: true }) });

test("datasets list their columns and versions", async (t) => {
  const page = await open(t, url);
  await page.getByRole("row", { name: `visits ${grouped(VISITS.length)} 7` }).waitFor();
  await picture(page, "datasets");
  await page.getByRole("link", { name: "visits", exact: true }).click();
  await shows(card(page, "Columns").locator("td:first-child"), ...Object.keys(VISITS[0]));
  await shows(card(page, "Versions").locator("td:first-child"), "v1 served here");
  const count = grouped(VISITS.length);
  await page.getByRole("row", { name: new RegExp(`load .*visits.jsonl.* ${count} 0 0 0 ${count}`) }).waitFor();
});

test("jobs and rollouts show as they happen", async (t) => {
  write("slow.csv", "name\na\nb\n");
  run("load", "slow", "slow.csv");
  const page = await open(t, `${url}/#/activity`);
  await page.getByText("No jobs are running").waitFor();
  const program = "for i in $(seq 300); do [ -e go ] || sleep 0.1; done; jq -c --unbuffered '{id, value: 1}'";
  const job = start("derive", "slow", "one", "--from", "name", "--exec", program);
  await card(page, "Jobs")
    .getByRole("row", { name: /slow.*running/ })
    .waitFor();
  await picture(page, "job");
  write("go", "");
  await once(job, "exit");
  await page.getByText("No jobs are running").waitFor();
  run("rollout", "slow", "--groups", "canary");
  await card(page, "Rollouts")
    .getByRole("row", { name: /slow.*done/ })
    .waitFor();
  await card(page, "Replicas")
    .getByRole("row", { name: /slow canary.*v[2-9] serving/ })
    .waitFor();
});
