// Dialogs that create dashboards and put charts on them.

import { dashboard, dashboards, identity, saveDashboard } from "../api.js";
import { h } from "../dom.js";
import { go, link } from "../route.js";
import { ask, failure, select } from "../widgets.js";

/** @typedef {import("../api.js").Saved} Saved */

const WIDTHS = [
  ["3", "A quarter"],
  ["4", "A third"],
  ["6", "Half"],
  ["8", "Two thirds"],
  ["12", "Full"],
];

/** @param {Saved} saved */
export const dashboardLink = ({ team, name }) => link(["dashboards", team, name]);

/** @param {string} team @param {import("../api.js").Dashboard} content @returns {Saved} */
function unsaved(team, content) {
  const words = String(content.title)
    .toLowerCase()
    .match(/[a-z0-9]+/g);
  return { team, name: words?.join("-").slice(0, 64) ?? Date.now().toString(36), revision: 0, dashboard: content };
}

/** Opens a dialog that first needs the caller's teams and dashboards. @param {(teams: string[], all: Saved[]) => void} open */
const withTeams = (open) =>
  Promise.all([identity(), dashboards()]).then(
    ([{ teams }, all]) => open(teams, all),
    (error) => ask("Cannot read the dashboards", "OK", [failure(error)], () => {}),
  );

export const importDashboard = () =>
  withTeams((teams) => {
    const file = h("input", { type: "file", accept: ".json", required: true });
    const team = select(
      "Team",
      teams.map((each) => [each]),
      "",
    );
    ask("Import a dashboard", "Import", [h("label", {}, "JSON file", file), h("label", {}, "Team", team)], async () => {
      const content = JSON.parse((await file.files?.[0].text()) ?? "");
      go(dashboardLink(await saveDashboard(unsaved(team.value, content))));
    });
  });

/** @param {string} label @param {string} value */
export const titleField = (label, value = "") =>
  h("input", { "aria-label": label, required: true, maxlength: 200, value });

/**
 * A panel that was opened from a dashboard is saved in its place, unless the dashboard has changed since.
 * @param {string} sql @param {URLSearchParams} params
 */
export const savePanel = (sql, params) =>
  withTeams((teams, all) => {
    const origin = all.find(({ team, name }) => team === params.get("team") && name === params.get("dashboard"));
    const position = origin && params.has("panel") ? Number(params.get("panel")) : undefined;
    const before = position === undefined ? undefined : origin?.dashboard.panels[position];
    const [title, newTitle] = [titleField("Chart title", before?.title), titleField("Dashboard title")];
    const width = select("Width", WIDTHS, String(before?.width ?? 6));
    const places = [
      ...(before ? [["replace", `Replace the chart on ${origin?.dashboard.title}`]] : []),
      ...all.map(({ team, dashboard: { title } }, index) => [`add ${index}`, `${title} (${team})`]),
      ...teams.map((team, index) => [`new ${index}`, `A new dashboard for ${team}`]),
    ];
    const naming = h("label", {}, "Dashboard title", newTitle);
    const showNaming = () => (naming.hidden = newTitle.disabled = !place.value.startsWith("new"));
    const place = select("Dashboard", places, origin && !before ? `add ${all.indexOf(origin)}` : "", showNaming);
    showNaming();

    const fields = [
      h("label", {}, "Chart title", title),
      h("label", {}, "Width", width),
      h("label", {}, "Dashboard", place),
      naming,
    ];
    ask("Save to a dashboard", "Save", fields, async () => {
      const panel = { title: title.value, sql, chart: params.get("chart") ?? "table", width: Number(width.value) };
      const [action, index] = [place.value.split(" ")[0], Number(place.value.split(" ")[1])];
      let saved;
      if (action === "replace" && origin && position !== undefined) {
        saved = {
          ...origin,
          revision: Number(params.get("revision")),
          dashboard: { ...origin.dashboard, panels: origin.dashboard.panels.with(position, panel) },
        };
      } else {
        const fresh = { title: newTitle.value, range: params.get("range") ?? "all", panels: [] };
        saved = action === "add" ? await dashboard(all[index].team, all[index].name) : unsaved(teams[index], fresh);
        saved.dashboard.panels.push(panel);
      }
      go(dashboardLink(await saveDashboard(saved)));
    });
  });
