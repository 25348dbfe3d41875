// Resizes charts and tables to the window or to the paper. Printing fires no resize event.
function resizeContent() {
  resizeCharts();
  document.querySelectorAll("table.data").forEach(fitTableLayout);
}

function initResponsiveLayout() {
  let expandedForPrint = [];
  function setPrintMode(isPrinting) {
    document.body.classList.toggle("printing", isPrinting);
    if (isPrinting) expandedForPrint = [...expandedForPrint, ...document.querySelectorAll("details:not([open])")];
    for (const details of expandedForPrint) details.open = isPrinting;
    if (!isPrinting) expandedForPrint = [];
    for (const renderTable of tableRenderers) renderTable();
    resizeContent();
  }
  addEventListener("beforeprint", () => setPrintMode(true));
  addEventListener("afterprint", () => setPrintMode(false));
  addEventListener("resize", resizeContent);
}
