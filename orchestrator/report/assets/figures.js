// Drawing and saving the pictures.

const MOST_SVG_MARKS = 3000; // more than this are drawn faster on a canvas
const SMALLEST = 0.8; // a picture that would have to shrink further scrolls sideways, so that it stays readable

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
  const link = element("a");
  link.href = await view.toImageURL(format, format === "png" ? 2 : 1);
  link.download = `${picture.file}.${format}`;
  link.click();
  view.finalize();
}

async function startFigure(figure, pictures, tooltip) {
  const [chart, menu] = [figure.querySelector(".chart"), figure.querySelector("select")];
  const chosen = () => menu?.selectedIndex ?? 0;
  let view = null;

  async function draw() {
    const picture = pictures[chosen()];
    delete figure.dataset.drawn;
    // The old picture stays until the new one is ready, so that the page does not jump.
    const [container, renderer] = [element("div"), picture.marks > MOST_SVG_MARKS ? "canvas" : "svg"];
    const own = await makeView(container, picture.spec, { renderer, tooltip });
    if (picture !== pictures[chosen()]) return own.finalize();
    view?.finalize();
    view = own;
    const svg = container.querySelector("svg");
    if (svg) svg.style.minWidth = `${SMALLEST * svg.getAttribute("width")}px`;
    chart.replaceChildren(container);
    if (menu) figure.querySelector(".place").textContent = `${chosen() + 1} of ${pictures.length}`;
    figure.dataset.drawn = chosen();
  }

  for (const button of figure.querySelectorAll("[data-save]")) {
    button.onclick = () => save(pictures[chosen()], button.dataset.save);
  }
  for (const button of figure.querySelectorAll("[data-step]")) {
    button.onclick = () => {
      menu.selectedIndex = (chosen() + Number(button.dataset.step) + pictures.length) % pictures.length;
      draw();
    };
  }
  if (menu) menu.onchange = draw;
  await draw();
}
