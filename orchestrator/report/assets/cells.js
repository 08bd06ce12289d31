// Values as text. Users' text reaches the page only through textContent, never as markup.

function element(tag, text = "", className = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

function formatNumber(value) {
  const size = Math.abs(value);
  if (size >= 1000 && size < 1e12) return Math.round(value).toLocaleString("en-US");
  const rounded = Number(value.toPrecision(4));
  return size >= 1e12 || (size > 0 && size < 1e-4) ? rounded.toExponential() : String(rounded);
}

function formatSpeedup(value) {
  return value >= 0.1 && value < 1000 ? value.toFixed(3) : formatNumber(value);
}

// A cell's value, and its interval if it has one.
function cellTexts(column, row) {
  const value = column.values[row];
  if (typeof value !== "number") return [value ?? "", ""];
  const [low, high] = [column.low?.[row] ?? null, column.high?.[row] ?? null];
  const known = low !== null && high !== null && low !== high;
  if (column.name === "speedup") {
    return [`${formatSpeedup(value)}×`, known ? `[${formatSpeedup(low)}, ${formatSpeedup(high)}]` : ""];
  }
  if (!known) return [formatNumber(value), ""];
  const half = (high - low) / 2;
  if (!value) return ["0", `±${formatNumber(half)}`];
  const percent = (100 * half) / Math.abs(value);
  // A wide interval is not symmetric.
  if (percent >= 30) return [formatNumber(value), `[${formatNumber(low)}, ${formatNumber(high)}]`];
  return [formatNumber(value), `±${percent < 0.1 ? percent.toPrecision(1) : percent.toFixed(1)}%`];
}

function describeRow(columns, row) {
  const notes = ["error", "verdict__note", "speedup__note"];
  return columns
    .filter((column) => (column.main || notes.includes(column.name)) && column.values[row] !== null)
    .map((column) => `${column.name}: ${cellTexts(column, row).join(" ")}`)
    .join("\n");
}
