// The threshold slider: shows one model's confusion matrix at a threshold, and marks that point on each curve.
function initCutoffPanel({ cutoff_panel: panel, charts }) {
  if (!getElement("slider")) return;
  const { curves, axes } = panel;
  const markedChartNames = Object.keys(axes).filter((name) => `chart-${name}` in charts);
  for (const name of markedChartNames) {
    charts[`chart-${name}`].data.push({ x: [], y: [], mode: "markers", showlegend: false, hoverinfo: "skip", cliponaxis: false });
  }

  function getSelectedPoint() {
    const curve = curves.find(({ model }) => model === state.get("model")) ?? curves[0];
    const index = curve.texts.threshold.indexOf(state.get("threshold"));
    return { curve, pointIndex: index < 0 ? curve.default_index : index };
  }

  // A browser may restore stale form values on navigation, so the controls are set on every render.
  renderers.push(() => {
    const { curve, pointIndex } = getSelectedPoint();
    const thresholds = curve.texts.threshold;
    getElement("model").selectedIndex = curves.indexOf(curve);
    Object.assign(getElement("slider"), { max: thresholds.length - 1, value: pointIndex, ariaValueText: thresholds[pointIndex] });
  });
  watchState(["model", "threshold"], () => {
    const { curve, pointIndex } = getSelectedPoint();
    getElement("model-name").textContent = curve.model;
    getElement("comparison").textContent = curve.comparison;
    for (const [column, texts] of Object.entries(curve.texts)) getElement(column).textContent = texts[pointIndex] || "–";
    for (const name of markedChartNames) {
      const [x, y] = axes[name].map((column) => [curve.values[column][pointIndex]]);
      const container = getElement(`chart-${name}`);
      const traces = charts[`chart-${name}`].data;
      const marker = { size: 11, color: curve.color, line: { color: "#fff", width: 2 } };
      Object.assign(traces.at(-1), { x, y, marker });
      if (chartSpecs.has(container)) Plotly.restyle(container, { x: [x], y: [y], marker: [marker] }, traces.length - 1);
    }
  });
  getElement("model").addEventListener("change", ({ target }) => updateState({ model: curves[target.selectedIndex].model, threshold: "" }));
  getElement("slider").addEventListener("input", ({ target }) => updateState({ threshold: getSelectedPoint().curve.texts.threshold[target.value] }));
}
