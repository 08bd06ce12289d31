// Drawing and saving the pictures.

const MOST_SVG_MARKS = 3000; // more than this are drawn faster on a canvas
const SMALLEST = 0.8; // a picture that would have to shrink further is stacked, and failing that it scrolls
const USUAL_MARGIN = 70; // pixels beside a panel's marks

async function makeView(container, spec, options) {
  const plain = { mode: "vega-lite", actions: false, defaultStyle: false };
  // A copy, because Vega writes into the data that it is given.
  return (await vegaEmbed(container, structuredClone(spec), { ...plain, ...options })).view;
}

function tooltips(columns) {
  const box = document.getElementById("tooltip");
  return (handler, event, item, value) => {
    box.hidden = !value;
    if (box.hidden) return;
    box.textContent = typeof item.datum.tip === "number" ? describeRow(columns, item.datum.tip) : item.datum.tip;
    box.style.left = box.style.top = "0";
    const place = (at, size, room) => Math.max(4, at + size + 24 > room ? at - size - 14 : at + 14);
    box.style.left = `${place(event.clientX, box.offsetWidth, innerWidth)}px`;
    box.style.top = `${place(event.clientY, box.offsetHeight, innerHeight)}px`;
  };
}

async function save(picture, format) {
  const view = await makeView(element("div"), { ...picture.spec, title: picture.heading }, { renderer: "svg" });
  download(await view.toImageURL(format, format === "png" ? 2 : 1), `${picture.file}.${format}`);
  view.finalize();
}

// Draws a picture so that it fits in `room` pixels, if it can. Its labels' widths are known only once drawn.
async function drawToFit(picture, room, tooltip) {
  const renderer = picture.marks > MOST_SVG_MARKS ? "canvas" : "svg";
  async function attempt(spec, last) {
    last?.view.finalize();
    const container = element("div");
    const view = await makeView(container, spec, { renderer, tooltip });
    const image = container.querySelector("svg, canvas");
    return { container, view, image, width: parseFloat(image.style.width || image.getAttribute("width")) };
  }
  let drawn = await attempt(picture.spec);
  if (SMALLEST * drawn.width <= room) return drawn;
  let margin = USUAL_MARGIN;
  for (let tries = 0; tries < 3 && drawn.width > room; tries++) {
    drawn = await attempt(narrowed(picture.spec, room, margin), drawn);
    margin += drawn.width - room + 2;
  }
  return drawn;
}

async function startFigure(figure, pictures, tooltip) {
  const [chart, menu] = [figure.querySelector(".chart"), figure.querySelector("select")];
  const chosen = () => menu?.selectedIndex ?? 0;
  let [view, turns] = [null, 0];

  async function draw() {
    const picture = pictures[chosen()];
    delete figure.dataset.drawn;
    // The old picture stays until the new one is ready, so that the page does not jump.
    const turn = ++turns;
    const drawn = await drawToFit(picture, chart.clientWidth, tooltip);
    if (turn !== turns) return drawn.view.finalize();
    view?.finalize();
    view = drawn.view;
    Object.assign(drawn.image.style, { minWidth: `${SMALLEST * drawn.width}px`, height: "auto" });
    chart.replaceChildren(drawn.container);
    figure.querySelector(".cue").hidden = chart.scrollWidth <= chart.clientWidth;
    if (menu) figure.querySelector(".place").textContent = `${chosen() + 1} of ${pictures.length}`;
    figure.dataset.drawn = chosen();
  }

  function choose(index) {
    menu.selectedIndex = index;
    changeAddress({ [addressName(figure)]: index && index + 1 });
    draw();
  }

  function followAddress() {
    const index = Number(addressParts().get(addressName(figure))) - 1;
    menu.selectedIndex = pictures[index] ? index : 0;
  }

  for (const button of figure.querySelectorAll("[data-save]")) {
    button.onclick = () => save(pictures[chosen()], button.dataset.save);
  }
  for (const button of figure.querySelectorAll("[data-step]")) {
    button.onclick = () => choose((chosen() + Number(button.dataset.step) + pictures.length) % pictures.length);
  }
  if (menu) {
    menu.onchange = () => choose(chosen());
    followAddress();
    addEventListener("hashchange", () => {
      followAddress();
      draw();
    });
    addEventListener("beforeprint", () => printPictures(figure, pictures), { once: true });
  }
  onNewWidth(draw);
  await draw();
}
