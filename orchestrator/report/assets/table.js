// The table. It holds one page of rows at a time, so that its size does not depend on the sweep's.

const PAGE = 25;
const HOLDS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a !== b,
  "==": (a, b) => a === b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "=": (a, b) => a === b,
};
const alphabet = new Intl.Collator("en", { numeric: true });

// What a cell is compared by; null if it has no place in an order.
function comparable(column, value) {
  if (value === null || !column.numeric) return value;
  const number = Number(typeof value === "string" ? value.replace("inf", "Infinity") : value);
  return Number.isNaN(number) ? null : number;
}

// A test of rows for one term of the filter: a constraint on a column, or else text to look for.
function termTest(term, columns) {
  const [, name, sign, given] = term.match(/^([^<>=!"][^<>=!]*)(<=|>=|!=|==|<|>|=)(.*)$/) ?? [];
  const unquoted = (text) => text.replace(/^"(.*)"$/, "$1");
  if (!sign) {
    const text = unquoted(term).toLowerCase();
    const searched = columns.filter((column) => column.axis ? column.main : !column.numeric);
    return (row) => searched.some((column) => column.values[row]?.toLowerCase().includes(text));
  }
  const column = columns.find((column) => column.name === name);
  if (!column) throw new Error(`There is no column “${name}”. Put text to look for in double quotes.`);
  if (given === "") return () => true; // still being typed
  const wanted = comparable(column, unquoted(given));
  if (wanted === null) throw new Error(`${name} holds numbers, and “${given}” is not one.`);
  return (row) => {
    const value = comparable(column, column.values[row]);
    return value !== null && HOLDS[sign](value, wanted);
  };
}

function filterTerms(text) {
  const terms = text.match(/(?:"[^"]*"|\s*[<>=!]+\s*|\S)+/g) ?? [];
  const tight = (term) => term.trim().replace(/^([^"<>=!]*?)\s*([<>=!]+)\s*/, "$1$2");
  return terms.map(tight).filter((term) => term !== "and");
}

function sortRows(rows, column, direction) {
  const keys = column.values.map((value) => comparable(column, value));
  const order = column.numeric ? (a, b) => (a > b) - (a < b) : alphabet.compare;
  const empty = (row) => keys[row] === null; // last, in either direction
  rows.sort((a, b) => (empty(a) || empty(b) ? empty(a) - empty(b) : direction * order(keys[a], keys[b])));
}

function tableCell(column, row) {
  const [text, interval] = cellTexts(column, row);
  const cell = element("td", "", column.numeric ? "number" : "");
  const tagged = text && (column.name === "status" || column.name === "verdict");
  cell.append(tagged ? element("span", text, `tag ${text}`) : text);
  if (interval) cell.append(element("small", interval));
  if (text.length > 40) cell.title = text;
  return cell;
}

function startTable(section, columns, count) {
  const find = (selector) => section.querySelector(selector);
  const [filter, everything, problem] = [find("[type=search]"), find("[type=checkbox]"), find(".notice")];
  let [rows, first, sorted, direction] = [[], 0, null, 1];

  function select() {
    rows = [];
    problem.hidden = true;
    try {
      const tests = filterTerms(filter.value).map((term) => termTest(term, columns));
      rows = [...Array(count).keys()].filter((row) => tests.every((test) => test(row)));
    } catch (error) {
      [problem.textContent, problem.hidden] = [error.message, false];
    }
    if (sorted) sortRows(rows, sorted, direction);
    first = 0;
    show();
  }

  function heading(column) {
    const [cell, button] = [element("th", "", column.numeric ? "number" : ""), element("button")];
    for (const piece of column.name.split(/(?<=_)(?!_)/)) button.append(piece, element("wbr"));
    if (column === sorted) cell.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    button.onclick = () => {
      [sorted, direction] = [column, column === sorted ? -direction : 1];
      select();
      find("[aria-sort] button").focus({ preventScroll: true });
    };
    cell.append(button);
    return cell;
  }

  function show() {
    const shown = columns.filter((column) => column.main || everything.checked);
    const line = (cells) => {
      const made = element("tr");
      made.append(...cells);
      return made;
    };
    const page = rows.slice(first, first + PAGE);
    find("thead").replaceChildren(line(shown.map(heading)));
    find("tbody").replaceChildren(...page.map((row) => line(shown.map((column) => tableCell(column, row)))));
    const [from, to, total] = [first + 1, first + page.length, rows.length].map(formatNumber);
    find(".place").textContent = rows.length ? `${from}–${to} of ${total}` : "no rows";
    find("[data-step='-1']").disabled = first === 0;
    find("[data-step='1']").disabled = first + PAGE >= rows.length;
  }

  for (const button of section.querySelectorAll("[data-step]")) {
    button.onclick = () => {
      first += PAGE * Number(button.dataset.step);
      show();
    };
  }
  filter.oninput = select;
  everything.onchange = show;
  select();
}
