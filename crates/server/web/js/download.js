// Files that the page saves.

import { queryFile } from "./api.js";
import { h } from "./dom.js";
import { fill, select } from "./widgets.js";

/** The server's formats. In `spreadsheet`, no cell can start a formula. */
const FORMATS = { spreadsheet: ["CSV for spreadsheets", "csv"], json: ["JSON", "json"], arrow: ["Arrow", "arrows"] };

/** @param {string} name @param {BlobPart} content */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Saves all rows of a statement. @param {string} name @param {import("./sql.js").Statement} statement @param {HTMLElement} status @param {AbortSignal} signal */
export function downloadMenu(name, statement, status, signal) {
  const choices = Object.entries(FORMATS).map(([format, [label]]) => [format, label]);
  const menu = select("Download", [["", "Download"], ...choices], "", async (format) => {
    [menu.value, menu.disabled] = ["", true];
    const extension = FORMATS[/** @type {keyof typeof FORMATS} */ (format)][1];
    await fill(
      status,
      signal,
      async () => void save(`${name}.${extension}`, await queryFile(statement, format, signal)),
    );
    menu.disabled = false;
  });
  menu.style.width = "108px";
  return menu;
}
