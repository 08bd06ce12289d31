// The rows that a filter keeps, and what its user should know about the others.

const MOST_SUGGESTED = 8;

function hasWord(columns, word, row) {
  const plain = THOUSANDS.test(word) ? word.replaceAll(",", "") : word;
  return columns.some((column) => {
    if (column.axis || !isNumeric(column)) {
      const text = String((column.texts ?? column.values)[row] ?? "").toLowerCase();
      return text.includes(word) || text.includes(plain);
    }
    // A result is found by the whole of its figure, or else an 8 would be in nearly every row.
    if (!/\d/.test(word) && column.name !== "speedup" && typeof column.values[row] === "number") return false;
    const text = shownText(column, row);
    if (!/^[-+\d.,]+$/.test(word)) return text.includes(word);
    return text.replaceAll(",", "").split("×")[0] === plain;
  });
}

// What a cell of numbers reads. It is kept, since every key that is typed asks again.
function shownText(column, row) {
  column.shownTexts ??= [];
  return (column.shownTexts[row] ??= cellTexts(column, row)[0].toLowerCase());
}

// Each row that is kept shows why: words are looked for only in the `shown` columns, and those `tested` join them.
function filterRows(text, run, shown) {
  const tree = new FilterReader(text, run.byName, run.grammar).whole();
  const every = [...Array(run.rows).keys()];
  const test = (leaf, row) => ("word" in leaf ? hasWord(shown, leaf.word, row) : meetsClause(leaf, row));
  const rows = every.filter((row) => holds(tree, (leaf) => test(leaf, row)));
  const kept = new Set(rows);
  const dropped = every.filter((row) => !kept.has(row));
  const notes = leaves(tree).map((leaf) => {
    if ("word" in leaf) return aboutWord(leaf.word, every, shown, run);
    return isEquality(leaf) ? aboutAbsentValues(leaf) : null;
  });
  notes.push(aboutEmptyCells(tree, dropped, test));
  return { rows, tested: leaves(tree).map((leaf) => leaf.column), notes: [...new Set(notes.filter(Boolean))] };
}

function isEquality(clause) {
  return clause.sign === "=" || clause.sign === "==";
}

function aboutWord(word, rows, searched, run) {
  const isIn = (columns) => rows.some((row) => hasWord(columns, word, row));
  const looking = `Looking for the text “${word}” in the columns shown`;
  if (isIn(searched)) return `${looking}.`;
  const hidden = run.columns.filter((column) => column.listed && column.kind === "str" && isIn([column]));
  const hint = hidden.length ? ` Tick “All columns” to find it in ${hidden.map((one) => one.name).join(", ")}.` : "";
  return `${looking}, and none has it.${hint}`;
}

function aboutAbsentValues({ column, limits }) {
  if (column.kind !== "str") return null;
  const values = [...new Set(column.values)].filter((value) => value !== null);
  const absent = limits.filter((limit) => !values.includes(limit));
  if (!absent.length) return null;
  const some = values.slice(0, MOST_SUGGESTED).map((value) => shortened(value, 40)).join(", ");
  const hint = values.length ? ` It has ${some}${values.length > MOST_SUGGESTED ? " and more" : ""}.` : "";
  return `The column ${column.name} has no “${absent.join("” or “")}”.${hint}`;
}

// An empty cell fails every clause, also one with !=, which few would expect.
function aboutEmptyCells(tree, dropped, test) {
  const isEmpty = (leaf, row) => leaf.column && !isEquality(leaf) && leaf.column.values[row] === null;
  const rows = dropped.filter((row) => holds(tree, (leaf) => isEmpty(leaf, row) || test(leaf, row)));
  if (!rows.length) return null;
  const empty = leaves(tree).filter((leaf) => rows.some((row) => isEmpty(leaf, row)));
  const names = [...new Set(empty.map((leaf) => leaf.column.name))].join(" or ");
  return `Left out: ${plural(rows.length, "config")} with no ${names}. An empty cell meets no constraint.`;
}
