// The table. It holds one page of rows at a time, so that its size does not depend on the sweep's.

const PAGE = 25;

function startTable(section, run) {
  const find = (selector) => section.querySelector(selector);
  const [filter, everything, notice] = [find("[type=search]"), find("[type=checkbox]"), find(".notice")];
  const frame = find(".scroll");
  const axes = run.columns.filter((column) => column.axis && column.main);
  let [choices, rows, first] = [null, [], 0];
  let isCompact = false; // whether one cell, which stays in view, names each row's config

  let tested = []; // the columns that the filter names, and that would not be shown otherwise

  const usual = () => run.columns.filter((column) => column.main || (choices.everything && column.listed));
  // Right after the axes, where a narrow screen shows them too.
  const shown = () => [...axes, ...tested, ...usual().filter((column) => !axes.includes(column))];

  function select() {
    let [notes, named] = [[], []];
    try {
      ({ rows, notes, tested: named } = filterRows(choices.filter, run, usual()));
    } catch (error) {
      [rows, notes] = [[], [error.message]];
    }
    const added = run.columns.filter((column) => named.includes(column) && !usual().includes(column));
    if (added.length !== tested.length) isCompact = false;
    tested = added;
    [notice.textContent, notice.hidden] = [notes.join(" "), !notes.length];
    if (choices.sorted) sortRows(rows, choices.sorted, choices.descending);
    first = 0;
    show();
  }

  function choose(changes) {
    Object.assign(choices, changes);
    select();
    writeAddress(choices);
  }

  function followAddress() {
    choices = readAddress(run);
    [filter.value, everything.checked, isCompact] = [choices.filter, choices.everything, false];
    select();
  }

  function heading(column) {
    const cell = headingCell(column, "button");
    const isSorted = column === choices.sorted;
    if (isSorted) cell.setAttribute("aria-sort", choices.descending ? "descending" : "ascending");
    cell.querySelector("button").onclick = () => {
      choose({ sorted: column, descending: isSorted && !choices.descending });
      find("[aria-sort] button").focus({ preventScroll: true });
    };
    return cell;
  }

  function show() {
    const page = rows.slice(first, first + PAGE);
    if (!isCompact) {
      frame.replaceChildren(tableOf(page, shown(), [], heading));
      isCompact = frame.scrollWidth > frame.clientWidth;
    }
    if (isCompact) {
      // The axes keep their own columns, after the results, so that they can be sorted by.
      const results = shown().filter((column) => !axes.includes(column));
      frame.replaceChildren(tableOf(page, [...results, ...axes], axes, heading));
    }
    const [from, to, total] = [first + 1, first + page.length, rows.length].map(formatNumber);
    find(".place").textContent = rows.length ? `${from}–${to} of ${total}` : "no rows";
    find("[data-step='-1']").disabled = first === 0;
    find("[data-step='1']").disabled = first + PAGE >= rows.length;
    find("[data-save]").disabled = !rows.length;
  }

  for (const button of section.querySelectorAll("[data-step]")) {
    button.onclick = () => {
      first += PAGE * Number(button.dataset.step);
      show();
    };
  }
  find("[data-save]").onclick = () => saveCsv(run, rows);
  filter.oninput = () => choose({ filter: filter.value });
  everything.onchange = () => {
    isCompact = false;
    choose({ everything: everything.checked });
  };
  onNewWidth(() => {
    isCompact = false;
    show();
  });
  addEventListener("hashchange", followAddress);
  addEventListener("beforeprint", () => {
    find(".printed").replaceChildren(...printedTables(choices, rows, run.rows, shown(), axes));
  });
  addEventListener("afterprint", () => find(".printed").replaceChildren());
  followAddress();
}
