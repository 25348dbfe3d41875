// Reads the report data, which page.py embeds as base64 of gzipped JSON.
const getElement = (id) => document.getElementById(id);

async function loadReportData() {
  const bytes = Uint8Array.from(atob(getElement("data").textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
