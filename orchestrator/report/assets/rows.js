// Rows and columns as the elements of a table.

const alphabet = new Intl.Collator("en", { numeric: true });

function sortRows(rows, column, descending) {
  const keys = column.ranks ?? column.values.map((_, row) => cellValue(column, row));
  const order = column.kind === "str" && !column.ranks ? alphabet.compare : (a, b) => (a > b) - (a < b);
  const empty = (row) => keys[row] === null || Number.isNaN(keys[row]); // last, in either direction
  const direction = descending ? -1 : 1;
  rows.sort((a, b) => (empty(a) || empty(b) ? empty(a) - empty(b) : direction * order(keys[a], keys[b])));
}

// A name that may break after each of its underscores.
function breakable(name) {
  return shortened(name).split(/(?<=_)(?!_)/).flatMap((piece) => [piece, element("wbr")]);
}

// The name is in an element of this `tag`. On paper it is no button, which later pages would leave blank.
function headingCell(column, tag = "span") {
  const [cell, name] = [element("th", "", isNumeric(column) ? "number" : ""), element(tag)];
  name.append(...breakable(column.name));
  cell.append(name);
  if (column.unit) cell.append(element("small", shortened(column.unit)));
  return cell;
}

function valueCell(column, row) {
  const [text, interval] = cellTexts(column, row);
  const cell = element("td", "", isNumeric(column) ? "number" : "");
  const tagged = text && (column.name === "status" || column.name === "verdict");
  cell.append(tagged ? element("span", text, `tag ${column.values[row]}`) : text);
  if (interval) cell.append(element("small", interval));
  if (text.length > 40) cell.title = text;
  return cell;
}

// All of a row's axes in one cell. Words speak for themselves, and a number needs its axis.
function configCell(axes, row) {
  const cell = element("td", "", "config");
  for (const axis of axes.filter((axis) => axis.values[row] !== null)) {
    const text = shortened(axis.texts[row], 80);
    const isWord = axis.kind === "str" && !axis.ranks;
    const part = element(isWord ? "b" : "span", text);
    if (!isWord) part.prepend(`${shortened(axis.name)}=`, element("wbr"));
    cell.append(part, " ");
  }
  return cell;
}

// With `axes`, each row begins with a cell that names its config.
function tableOf(rows, columns, axes = [], heading = headingCell) {
  const table = element("table");
  const lead = (make) => (axes.length ? [make()] : []);
  table.createTHead().insertRow().append(...lead(() => element("th", "config", "config")), ...columns.map((column) => heading(column)));
  const body = table.createTBody();
  for (const row of rows) {
    body.insertRow().append(...lead(() => configCell(axes, row)), ...columns.map((column) => valueCell(column, row)));
  }
  return table;
}
