// The filter's grammar. It is that of model/constraint.py, whose patterns it uses, and words to look for.

const SIGNS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a != b, // not !==, by which a BigInt differs from every number
  "==": (a, b) => a == b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "=": (a, b) => a == b,
};
const DIGITS = String.raw`\d+(?:_\d+)*`;
const DECIMAL = new RegExp(String.raw`^[-+]?(?:${DIGITS}(?:\.(?:${DIGITS})?)?|\.${DIGITS})(?:e[-+]?${DIGITS})?$`, "i");
const GROUPED = String.raw`[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?`; // as the table writes 100,000
const THOUSANDS = new RegExp(`^${GROUPED}$`);
const NOT_FINITE = new Map([["inf", Infinity], ["infinity", Infinity], ["nan", NaN]]);

// A number as Python reads it, or null.
function readNumber(text, kind) {
  if (kind === "int" && /^[-+]?\d+$/.test(text)) return BigInt(text);
  const plain = text.trim().toLowerCase();
  if (DECIMAL.test(plain)) return Number(plain.replaceAll("_", ""));
  const special = NOT_FINITE.get(plain.replace(/^[-+]/, ""));
  return special === undefined ? null : plain.startsWith("-") ? -special : special;
}

// The number that a text spells, as `number_of` reads it, or null.
function spelledNumber(text) {
  return text.includes("_") ? null : readNumber(text.trim(), "int");
}

// What a cell is compared by. A number that JSON cannot hold comes as text.
function cellValue(column, row) {
  const value = column.values[row];
  return typeof value === "string" && column.kind !== "str" ? readNumber(value, column.kind) : value;
}

function unclosed(text) {
  return text.split("(").length - text.split(")").length;
}

// Reads a filter into a tree of {any}, {all}, {word} and {column, sign, limits}. Throws if it cannot.
class FilterReader {
  constructor(text, columns, grammar) {
    Object.assign(this, { text, columns, grammar, position: 0, depth: 0 });
    const sign = grammar.patterns.sign;
    this.patterns = {
      ...grammar.patterns,
      value: String.raw`${grammar.patterns.value}(?=[\s,)]|$)`, // here a word may follow it
      word: String.raw`\s*(?!(?:and|or)(?:\s|$))(?:"(?<double>[^"]*)"|(?<bare>${GROUPED}|(?:(?!${sign})[^\s,"])+))(?=[\s,)]|$)(?!\s*(?:${sign}))`,
      thousands: String.raw`(?<bare>${GROUPED})(?=[\s,)]|$)`,
      space: String.raw`\s+(?=[^\s)])`,
    };
  }

  peek(name, position = this.position) {
    const pattern = new RegExp(this.patterns[name], "iy");
    pattern.lastIndex = position;
    const match = pattern.exec(this.text);
    return match && { ...match.groups, end: pattern.lastIndex };
  }

  take(name) {
    const match = this.peek(name);
    if (match) this.position = match.end;
    return match;
  }

  refuse(advice = this.grammar.advice) {
    const rest = this.text.slice(this.position).trim();
    throw new Error(`Cannot read the filter${rest && this.position ? ` at “${rest}”` : ""}: ${advice}.`);
  }

  whole() {
    if (this.peek("end")) return { all: [] };
    const tree = this.alternatives();
    return this.take("end") ? tree : this.refuse();
  }

  alternatives() {
    const any = [this.conjunction()];
    while (this.take("or")) any.push(this.conjunction());
    return any.length > 1 ? { any } : any[0];
  }

  conjunction() {
    const all = [this.term()];
    while (!this.peek("or") && this.takeJoint(all.at(-1)) && !this.peek("end") && !this.peek("close")) {
      all.push(this.term());
    }
    return { all };
  }

  takeJoint(last) {
    if (this.take("and")) return true;
    const isBesideWord = "word" in last || (!this.namesColumn(this.position) && this.peek("word"));
    return isBesideWord && this.take("space");
  }

  namesColumn(position) {
    return this.columns.has(this.peek("clause", position)?.column);
  }

  term() {
    const clause = this.peek("clause");
    const isKnown = this.namesColumn(this.position);
    if ((!isKnown || unclosed(clause.column) > 0) && this.take("open")) return this.group();
    if (isKnown) return this.clause(clause);
    const word = this.peek("word");
    if (word) return { word: this.value(word).toLowerCase() };
    if (!clause) this.refuse();
    throw new Error(`There is no column “${clause.column}”. Put text to look for in double quotes.`);
  }

  group() {
    if (++this.depth > this.grammar.deepest) this.refuse("it has too many parentheses");
    const inner = this.alternatives();
    if (!this.take("close")) this.refuse("a parenthesis is not closed");
    this.depth--;
    return inner;
  }

  clause(match) {
    const [column, sign] = [this.columns.get(match.column), this.grammar.symbols[match.sign] ?? match.sign];
    const texts = [this.thousands(match, column, sign) ?? this.value(match)];
    while (this.grammar.listSigns.includes(sign)) {
      const more = this.peek("value");
      if (!more || unclosed(more.bare ?? "") > 0) break;
      if (this.namesColumn(this.text.indexOf(",", this.position) + 1)) break;
      texts.push(this.value(more));
    }
    return { column, sign, limits: texts.map((text) => this.limit(column, text)) };
  }

  // Takes a number such as 100,000. After = it could be a list, as 128,256 is, and then the column's values decide.
  thousands(match, column, sign) {
    const found = match.bare && this.peek("thousands", match.end - match.bare.length);
    if (!found || !(isNumeric(column) || column.ranks)) return null;
    const [plain, parts] = [found.bare.replaceAll(",", ""), found.bare.split(",")];
    const has = (text) => column.values.some((value) => value !== null && Number(value) === Number(text));
    const canBeList = this.grammar.listSigns.includes(sign) && !parts.some((part) => part.startsWith("0"));
    if (canBeList && (parts.some(has) || !has(plain))) return null;
    this.position = found.end;
    return plain;
  }

  // Takes a value, without the parentheses at its end that close a group.
  value(match) {
    let value = match.double ?? match.single ?? match.relative ?? match.bare;
    this.position = match.end;
    while (match.bare && this.depth && value.endsWith(")") && unclosed(value) < 0) {
      value = value.slice(0, -1);
      this.position--;
    }
    return match.bare && !value ? this.refuse() : value;
  }

  limit(column, text) {
    const stored = Object.keys(column.words ?? {}).find((verdict) => column.words[verdict] === text.toLowerCase());
    if (stored && column.kind === "str") return stored; // the table may say "worse" for the verdict `slower`
    if (column.kind === "str") return this.grammar.caseless.includes(column.name) ? text.toLowerCase() : text;
    const truth = ["false", "true"].indexOf(text.toLowerCase());
    const limit = column.kind !== "bool" ? readNumber(text, column.kind) : truth < 0 ? null : truth > 0;
    if (limit !== null) return limit;
    const holds = column.kind === "bool" ? "true or false" : "numbers";
    throw new Error(`The column “${column.name}” holds ${holds}, so it cannot be compared with “${text}”.`);
  }
}

function leaves(tree) {
  return (tree.any ?? tree.all)?.flatMap(leaves) ?? [tree];
}

// Whether the whole holds, given a test of single clauses and words.
function holds(tree, test) {
  if (tree.any) return tree.any.some((option) => holds(option, test));
  return tree.all ? tree.all.every((term) => holds(term, test)) : test(tree);
}

function meetsClause({ column, sign, limits }, row) {
  const value = cellValue(column, row);
  const meets = (limit) => {
    const bound = column.kind === "str" && /[<>]/.test(sign) ? spelledNumber(limit) : null;
    if (bound === null) return SIGNS[sign](value, limit);
    return spelledNumber(value) !== null && SIGNS[sign](spelledNumber(value), bound);
  };
  return value !== null && (sign === "!=" ? limits.every(meets) : limits.some(meets));
}
