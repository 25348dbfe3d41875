// Downloads charts as PNG and tables as CSV, without network access.
function downloadFile(fileName, url) {
  Object.assign(document.createElement("a"), { download: fileName, href: url }).click();
}

// The byte-order mark makes Excel read the file as UTF-8.
function downloadCsv(baseName, text) {
  downloadFile(baseName + ".csv", URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })));
}

// Escapes the characters that Plotly interprets as HTML, LaTeX or a template.
const escapePlotlyText = (text) => text.replace(/[&<>$%]/g, (character) => `&#${character.charCodeAt(0)};`);

async function downloadImage(figure) {
  const container = figure.querySelector(".chart");
  const scopeLines = figure.querySelector(".scope").textContent.match(/.{1,120}/gsu) ?? [];
  const title = escapePlotlyText(figure.querySelector("b").textContent);
  const titleLines = [title, ...scopeLines.map((line) => `<sup>${escapePlotlyText(line)}</sup>`)];
  const layout = structuredClone(chartSpecs.get(container).layout);
  layout.title = { text: titleLines.join("<br>"), x: 0.01, xref: "container", y: 1, yanchor: "top", pad: { t: 24 } };
  layout.margin.t = 16 + 22 * titleLines.length;
  const size = { width: 800, height: layout.height + layout.margin.t + 40 };
  const url = await Plotly.toImage({ data: container.data, layout: { ...layout, ...size } }, { ...size, scale: 2 });
  downloadFile(container.id + ".png", url);
}

function initImageDownloads() {
  for (const figure of document.querySelectorAll("figure")) {
    figure.querySelector(".save").addEventListener("click", () => downloadImage(figure));
  }
}
