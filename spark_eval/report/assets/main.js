// The entry point. page.py concatenates all scripts into one scope, with this one last.
loadReportData().then(async (data) => {
  initTables(data.tables);
  initCutoffPanel(data);
  initDrilldown(data.drilldown);
  initImageDownloads();
  initResponsiveLayout();
  await initState();
  await renderCharts(data.charts);
  document.body.dataset.ready = "yes";
});
