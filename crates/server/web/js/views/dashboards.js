// The teams' dashboards. Each chart is a query that runs with the viewer's own rights.

import { answer, showAnswer } from "../answer.js";
import { dashboard, dashboards, deleteDashboard, saveDashboard } from "../api.js";
import { h, styled } from "../dom.js";
import { save } from "../download.js";
import { rangePicker } from "../range-picker.js";
import { change, currentRoute, go, link, reload } from "../route.js";
import { duration, readRange, writeRange } from "../time.js";
import { counted } from "../values.js";
import { ask, badge, card, empty, failure, fill, repeat, replace, select, signButton } from "../widgets.js";
import { dashboardLink, importDashboard, titleField } from "./saving.js";

/** @typedef {import("../api.js").Saved} Saved */

const REFRESHES = [["", "No refresh"], ...["5s", "30s", "5m"].map((pause) => [pause, `Refresh every ${pause}`])];

async function gallery() {
  const tiles = (await dashboards()).map((saved) => {
    const summary = h(
      "p",
      { class: "muted" },
      badge(saved.team),
      ` ${counted(saved.dashboard.panels.length, "chart")}`,
    );
    return h(
      "a",
      { class: "card", href: dashboardLink(saved) },
      h("h2", { class: "total clip" }, saved.dashboard.title),
      summary,
    );
  });
  const buttons = [
    h("button", { onclick: importDashboard }, "Import"),
    h("a", { class: "button primary", href: link(["sql"]) }, "New chart"),
  ];
  const none = h(
    "div",
    { class: "card" },
    empty("No dashboards yet", "Save a chart from the SQL editor, or import a JSON file."),
  );
  const title = h("div", { class: "bar" }, h("h1", { class: "grow" }, "Dashboards"), buttons);
  return { element: h("div", { class: "stack" }, title, tiles.length ? h("div", { class: "gallery" }, tiles) : none) };
}

/** @param {Saved} saved @param {Partial<import("../api.js").Dashboard>} changes */
const edit = (saved, changes) =>
  saveDashboard({ ...saved, dashboard: { ...saved.dashboard, ...changes } }).then(reload);

/** @param {Saved} saved @param {string} range */
function actions(saved, range) {
  const { team, name, dashboard: content } = saved;
  const settings = () => {
    const [title, opening] = [titleField("Title", content.title), titleField("Opening time range", range)];
    ask(
      "Dashboard settings",
      "Save",
      [h("label", {}, "Title", title), h("label", {}, "Opening time range", opening)],
      () => {
        readRange(opening.value);
        return edit(saved, { title: title.value, range: opening.value });
      },
    );
  };
  const remove = () =>
    ask(`Delete ${content.title} for all of ${team}?`, "Delete", [], () =>
      deleteDashboard(saved).then(() => go(link(["dashboards"]))),
    );
  return [
    h("button", { onclick: settings }, "Settings"),
    h("button", { onclick: () => save(`${name}.json`, `${JSON.stringify(content, null, 2)}\n`) }, "Export"),
    h("button", { onclick: remove }, "Delete"),
    h("a", { class: "button primary", href: link(["sql"], { team, dashboard: name, range }) }, "Add chart"),
  ];
}

/** @param {Saved} saved @param {number} index @param {HTMLElement} body @param {(error: unknown) => void} complain */
function panelCard(saved, index, body, complain) {
  const {
    team,
    name,
    revision,
    dashboard: { panels },
  } = saved;
  const { title, sql, chart, width } = panels[index];
  const open = () => {
    const range = currentRoute().params.get("range") ?? saved.dashboard.range;
    go(link(["sql"], { sql, chart, range, team, dashboard: name, panel: String(index), revision: String(revision) }));
  };
  const moveUp = () =>
    edit(saved, { panels: panels.with(index - 1, panels[index]).with(index, panels[index - 1]) }).catch(complain);
  const remove = () => ask(`Remove ${title}?`, "Remove", [], () => edit(saved, { panels: panels.toSpliced(index, 1) }));
  const buttons = [
    index > 0 && signButton("←", `Move ${title} earlier`, moveUp),
    signButton("Edit", `Edit ${title}`, open),
    signButton("×", `Remove ${title}`, remove),
  ];
  const element = card(title, body, ...buttons);
  element.classList.add("panel");
  return styled(element, "--width", String(width));
}

/** @param {string[]} path @returns {Promise<import("../route.js").View>} */
export async function dashboardsView([team, name]) {
  if (!name) return gallery();
  const [title, problem, grid] = [
    h("div", { class: "bar" }),
    h("div", { class: "bar" }),
    h("div", { class: "panels" }),
  ];
  const complain = (/** @type {unknown} */ error) => replace(problem, failure(error));
  /** Drawn anew only when the dashboard changes. @type {{ revision: number, bodies: HTMLElement[] } | undefined} */
  let drawn;

  /** @param {URLSearchParams} params @param {AbortSignal} signal */
  async function show(params, signal, first = false) {
    const saved = await dashboard(team, name);
    if (signal.aborted) return;
    const { panels } = saved.dashboard;
    const range = params.get("range") ?? saved.dashboard.range;
    replace(problem, !panels.length && empty("No charts yet", "Add chart opens the SQL editor."));
    if (first || drawn?.revision !== saved.revision) {
      const refresh = select("Refresh", REFRESHES, params.get("refresh") ?? "", (pause) => change({ refresh: pause }));
      replace(
        title,
        h("h1", {}, saved.dashboard.title),
        badge(team),
        h("span", { class: "grow" }),
        rangePicker(range),
        refresh,
        ...actions(saved, range),
      );
    }
    if (drawn?.revision !== saved.revision) {
      const bodies = panels.map(() => h("div"));
      replace(grid, ...bodies.map((body, index) => panelCard(saved, index, body, complain)));
      drawn = { revision: saved.revision, bodies };
    }
    // One "now" for all charts.
    const [span, { bodies }] = [readRange(range), drawn];
    const shared = span ? writeRange(span) : range;
    await Promise.all(
      panels.map(({ sql, chart }, index) =>
        fill(bodies[index], signal, async () => showAnswer(await answer(sql, shared, signal), sql, chart, 220)),
      ),
    );
  }

  return {
    element: h("div", { class: "stack" }, title, problem, grid),
    update(params, signal) {
      let rounds = 0;
      return repeat(duration(params.get("refresh") ?? ""), signal, () =>
        show(params, signal, rounds++ === 0).catch(complain),
      );
    },
  };
}
