// What the reader has chosen, kept after the # of the page's address: the table's view, and each menu's picture.

const TABLE_CHOICES = ["filter", "sort", "order", "columns"];

function addressParts() {
  return new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
}

// Sets some parts, and keeps the others. A part without a value is removed.
function changeAddress(changes) {
  const [parts, address] = [addressParts(), new URL(location.href)];
  for (const [name, value] of Object.entries(changes)) {
    if (value) parts.set(name, value);
    else parts.delete(name);
  }
  address.hash = parts;
  history.replaceState(null, "", address);
}

function readAddress(run) {
  const given = addressParts();
  return {
    filter: given.get("filter") ?? "",
    sorted: run.byName.get(given.get("sort")),
    descending: given.get("order") === "descending",
    everything: given.get("columns") === "all",
  };
}

function writeAddress({ filter, sorted, descending, everything }) {
  changeAddress({ filter, sort: sorted?.name, order: sorted && descending && "descending", columns: everything && "all" });
}

// The name under which the address keeps the picture of a figure's menu.
function addressName(figure) {
  return `plot${Number(figure.dataset.figure) + 1}`;
}

// The part of the page that the address has a choice for, if any.
function chosenPart() {
  const given = addressParts();
  if (TABLE_CHOICES.some((name) => given.has(name))) return document.getElementById("table");
  return [...document.querySelectorAll("figure")].find((figure) => given.has(addressName(figure)));
}

// The keyboard goes along, so that Tab continues from there.
function jumpTo(part) {
  part.tabIndex = -1;
  part.focus({ preventScroll: true });
  part.scrollIntoView();
}

// Following a link to a section would replace what the address keeps.
function keepAddressOnJumps() {
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.onclick = (event) => {
      event.preventDefault();
      jumpTo(document.querySelector(link.hash));
    };
  }
}
