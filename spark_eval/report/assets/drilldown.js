// The drill-down panel: the charts and the table of one segment, next to those of all rows.
const DRILLDOWN_STYLES = {
  total: { name: "all rows", line: { color: "#515b69", dash: "dash", width: 2 }, marker: { color: "#515b69", symbol: "square-open", size: 8 } },
  segment: { name: "this segment", line: { color: "#D55E00", width: 2.5 }, marker: { color: "#D55E00", size: 8 } },
};

function initDrilldown(drilldown) {
  if (!drilldown) return;
  const panel = getElement("drilldown");
  const groupsByKey = new Map(drilldown.groups.map((group) => [JSON.stringify(group.key), group]));
  const findGroup = (model, segment) => groupsByKey.get(JSON.stringify([model, segment]));
  const headers = [...getElement("table-segments").tHead.rows[0].cells].map((header) => header.textContent);

  cellRenderers.segments = (texts, columnIndex, row) => {
    const model = texts[headers.indexOf("Model")] ?? drilldown.groups[0].key[0]; // a single model has no column
    const segment = texts[0];
    if (columnIndex > 0 || !findGroup(model, segment)) return null;
    if (model === state.get("of") && segment === state.get("segment")) row.ariaCurrent = true;
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: segment });
    button.addEventListener("click", async () => {
      await updateState({ segment, of: model }, { pushHistory: true });
      panel.focus({ preventScroll: true });
      panel.scrollIntoView();
    });
    return button;
  };

  watchState(["of", "segment"], (model, segment) => {
    const groups = { total: findGroup(model, "all"), segment: findGroup(model, segment) };
    panel.hidden = !groups.segment;
    if (!groups.segment) return undefined;
    getElement("drilldown-title").textContent = `${model} · ${segment}`;
    for (const [role, group] of Object.entries(groups)) {
      const container = getElement(`drilldown-${role}`);
      const csv = [drilldown.csv_header, ...group.csv_lines, ""].join("\r\n");
      container.querySelector(".scope").textContent = `${model} · ${role === "total" ? "all rows" : segment}`;
      container.querySelector(".download").onclick = () => downloadCsv(container.dataset.fileName, csv);
      renderRows(container.querySelector("table"), group.rows);
    }
    return Promise.all(
      drilldown.charts.map(({ chart, mode }, chartIndex) => {
        const container = getElement(`drilldown-${chart.name}`);
        const traces = Object.entries(groups).map(([role, { series }]) => {
          const [x, y] = series[chartIndex];
          return { ...structuredClone(DRILLDOWN_STYLES[role]), mode, x, y };
        });
        container.closest("figure").querySelector(".scope").textContent = `${model} · ${segment}, and all rows`;
        return renderChart(container, { data: [...chart.data, ...traces], layout: chart.layout });
      }),
    );
  });
  getElement("drilldown-close").addEventListener("click", async () => {
    await updateState({ segment: "", of: "" }, { pushHistory: true });
    getElement("table-segments").querySelector("td button")?.focus();
  });
}
