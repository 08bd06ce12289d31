// Unpacking the data, and starting the table and the figures.

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const run = await unpack(document.getElementById("data").textContent);
run.byName = new Map(run.columns.map((column) => [column.name, column]));
for (const column of run.columns) {
  [column.low, column.high] = ["low", "high"].map((end) => run.byName.get(`${column.name}__${end}`));
}
const tooltip = tooltips(run.columns);
const table = document.getElementById("table");
const sentTo = chosenPart();
startTable(table, run);
keepAddressOnJumps();
unfoldInPrint();
for (const figure of document.querySelectorAll("figure")) {
  const pictures = run.figures[figure.dataset.figure];
  if (!pictures.length) continue;
  await new Promise((resume) => setTimeout(resume)); // lets the page paint and answer between figures
  try {
    await startFigure(figure, pictures, tooltip);
  } catch (error) {
    figure.querySelector(".chart").replaceChildren(element("p", `This plot failed: ${error}`, "notice"));
    console.error(error);
  }
}
if (sentTo) jumpTo(sentTo);
document.body.dataset.ready = "";
