// The page on paper, where nothing scrolls, no page can be turned and no menu opens.

const MOST_PRINTED = 500;
const PRINTED_COLUMNS = 9; // that fit beside the config on A4

function printedTables({ filter, sorted, descending }, rows, total, shown, axes) {
  const facts = [`${formatNumber(rows.length)} of ${plural(total, "config")}.`];
  if (filter.trim()) facts.push(`Filter: ${filter.trim()}.`);
  if (sorted) facts.push(`Sorted by ${sorted.name}, ${descending ? "descending" : "ascending"}.`);
  if (rows.length > MOST_PRINTED) facts.push(`Only the first ${MOST_PRINTED} are printed; the CSV has all.`);
  const parts = [element("p", facts.join(" "))];
  const results = shown.filter((column) => !axes.includes(column));
  const each = Math.ceil(results.length / Math.ceil(results.length / PRINTED_COLUMNS));
  for (let first = 0; first < results.length; first += each) {
    parts.push(tableOf(rows.slice(0, MOST_PRINTED), results.slice(first, first + each), axes));
  }
  return parts;
}

// Draws all the pictures of a menu. It waits only for promises, which settle before the browser lays out the paper.
async function printPictures(figure, pictures) {
  const [labels, all] = [figure.querySelector("select").options, element("div", "", "printed chart")];
  for (const [index, picture] of pictures.entries()) {
    const [part, container] = [element("div", "", "picture"), element("div")];
    (await makeView(container, picture.spec, { renderer: "svg" })).finalize();
    part.append(element("h3", labels[index].text), container);
    all.append(part);
  }
  figure.querySelector("figcaption").before(all);
  figure.classList.add("unfolded");
}

// A folded list cannot be opened on paper.
function unfoldInPrint() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("#answer details:not([open])")];
    for (const details of folded) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
  });
}
