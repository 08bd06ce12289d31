// Unpacking the data, and starting the table and the figures.

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack(document.getElementById("data").textContent);
const tooltip = tooltips(data.columns);
startTable(document.getElementById("table"), data.columns, data.rows);
for (const figure of document.querySelectorAll("figure")) {
  const pictures = data.figures[figure.dataset.figure];
  if (!pictures.length) continue;
  await new Promise((resume) => setTimeout(resume)); // lets the page paint and answer between figures
  try {
    await startFigure(figure, pictures, tooltip);
  } catch (error) {
    figure.querySelector(".chart").replaceChildren(element("p", `This plot failed: ${error}`, "notice"));
    console.error(error);
  }
}
document.body.dataset.ready = "";
