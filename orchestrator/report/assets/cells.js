// Values as text. Users' text reaches the page only through textContent, never as markup.

const LONGEST_TEXT = 400;
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f]/g;

function element(tag, text = "", className = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

function download(address, name) {
  Object.assign(element("a"), { href: address, download: name }).click();
}

function shortened(text, limit = LONGEST_TEXT) {
  const plain = text.replace(UNPRINTABLE, (letter) => `\\x${letter.charCodeAt(0).toString(16).padStart(2, "0")}`);
  return plain.length > limit ? `${plain.slice(0, limit)}…` : plain;
}

function plural(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function isNumeric(column) {
  return column.kind === "int" || column.kind === "float";
}

function formatNumber(value) {
  const size = Math.abs(value);
  if (size >= 1000 && size < 1e12) return Math.round(value).toLocaleString("en-US");
  const rounded = Number(value.toPrecision(4));
  return size >= 1e12 || (size > 0 && size < 1e-4) ? rounded.toExponential() : String(rounded);
}

// A loss reads 5.572× slower or 5.572× worse, and not 0.179×. One within the tolerance gets no word.
function speedupTexts(value, ends, { words, wordedBelow }) {
  const isSlower = value > 0 && value < wordedBelow;
  const format = (factor) => (factor >= 0.1 && factor < 1000 ? factor.toFixed(3) : formatNumber(factor));
  const shown = isSlower ? ends.map((end) => 1 / end).reverse() : ends;
  const interval = shown.length ? `[${shown.map(format).join(", ")}]` : "";
  return [isSlower ? `${format(1 / value)}× ${words.slower}` : `${format(value)}×`, interval];
}

// A cell's value, and its interval if it has one.
function cellTexts(column, row) {
  const value = (column.texts ?? column.values)[row];
  if (typeof value !== "number") return [shortened(String(value ?? "")), ""];
  const [low, high] = [column.low?.values[row], column.high?.values[row]];
  const known = typeof low === "number" && typeof high === "number" && low !== high;
  if (column.name === "speedup") return speedupTexts(value, known ? [low, high] : [], column);
  if (!known) return [formatNumber(value), ""];
  const half = (high - low) / 2;
  if (!value) return ["0", `±${formatNumber(half)}`];
  const percent = (100 * half) / Math.abs(value);
  // A wide interval is not symmetric, nor is one whose upper end a search's step has raised.
  const isLopsided = percent >= 30 || Math.abs(low + half - value) > half / 4;
  if (isLopsided) return [formatNumber(value), `[${formatNumber(low)}, ${formatNumber(high)}]`];
  return [formatNumber(value), `±${percent < 0.1 ? percent.toPrecision(1) : percent.toFixed(1)}%`];
}

function describeRow(columns, row) {
  const notes = ["error", "verdict__note", "speedup__note"];
  const line = (column) => {
    const [text, interval] = cellTexts(column, row);
    return [`${shortened(column.name)}:`, text, column.unit, interval].filter(Boolean).join(" ");
  };
  return columns
    .filter((column) => (column.main || notes.includes(column.name)) && column.values[row] !== null)
    .map(line)
    .join("\n");
}
