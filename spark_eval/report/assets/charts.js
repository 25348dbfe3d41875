// Renders the Plotly charts at the width of their containers.
const chartSpecs = new Map(); // container element -> { data, layout }

function renderChart(container, spec) {
  chartSpecs.set(container, spec);
  const layout = { ...structuredClone(spec.layout), width: container.clientWidth };
  // On a touch screen, dragging must scroll the page instead of zooming the chart.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  return Plotly.react(container, spec.data, layout, { displayModeBar: false });
}

function resizeCharts() {
  for (const container of chartSpecs.keys()) {
    const width = container.clientWidth;
    if (width && width !== container.layout.width) Plotly.relayout(container, { width });
  }
}

async function renderCharts(specsById) {
  for (const [id, spec] of Object.entries(specsById)) {
    await renderChart(getElement(id), spec);
    await new Promise(setTimeout); // yields to the event loop, so the page stays responsive
  }
}
