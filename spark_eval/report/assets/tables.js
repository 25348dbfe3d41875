// Sorting, filtering and pagination of tables.
const MAX_PRINTED_ROWS = 200;
const STATUS_ICONS = { fail: "✕", warn: "!", pass: "✓", skipped: "–" };
const collator = new Intl.Collator("en", { numeric: true });
const tableRenderers = [];
// By table name: (texts, columnIndex, row) => the cell's element, or null for plain text.
const cellRenderers = Object.create(null);

function renderRows(table, rows, renderCell) {
  const headers = [...table.tHead.rows[0].cells];
  table.tBodies[0].replaceChildren(
    ...rows.map((texts) => {
      const row = Object.assign(document.createElement("tr"), { role: "row" });
      texts.forEach((text, columnIndex) => {
        const cell = Object.assign(row.insertCell(), { role: "cell", className: headers[columnIndex].className });
        cell.dataset.header = headers[columnIndex].textContent;
        cell.classList.toggle("long", text.length > 19);
        cell.classList.toggle("extra-long", text.length > 60);
        if (text) cell.append(renderCell?.(texts, columnIndex, row) ?? text);
      });
      return row;
    }),
  );
  fitTableLayout(table);
}

// Applies the first layout with which the table does not overflow its container.
function fitTableLayout(table) {
  for (const layoutClass of ["", "compact", "stacked"]) {
    table.className = `data ${layoutClass}`;
    if (table.offsetWidth <= table.parentNode.clientWidth + 1) return;
  }
}

function renderStatusBadge([status], columnIndex) {
  if (columnIndex > 0) return null;
  return Object.assign(document.createElement("span"), { className: `badge ${status}`, textContent: `${STATUS_ICONS[status]} ${status}` });
}
cellRenderers.gates = cellRenderers.other_gates = renderStatusBadge;

// `direction` is 1 (ascending) or -1 (descending). Empty cells come last in both.
function sortRows(rows, columnIndex, direction, isNumeric) {
  const getSortKey = (text) => (isNumeric ? Number(text.replace(/[,%<]/g, "").replace("inf", "Infinity")) : text);
  const compareKeys = isNumeric ? (a, b) => (a > b) - (a < b) : collator.compare;
  const keyedRows = rows.filter((row) => row[columnIndex]).map((row) => [getSortKey(row[columnIndex]), row]);
  keyedRows.sort(([a], [b]) => direction * compareKeys(a, b));
  return [...keyedRows.map(([, row]) => row), ...rows.filter((row) => !row[columnIndex])];
}

// Keeps the rows in which every word of `filter` occurs in some cell, ignoring case.
function filterRows(rows, filter) {
  if (!filter) return rows;
  const words = filter.toLowerCase().split(/\s+/);
  return rows.filter((row) => words.every((word) => row.some((text) => text.toLowerCase().includes(word))));
}

function initTable(container, { rows, csv, page_size: pageSize }) {
  const name = container.dataset.table;
  const [table, filterInput, previousButton, nextButton] = ["table", "input", ".previous", ".next"].map((selector) => container.querySelector(selector));
  const headers = [...table.tHead.rows[0].cells];
  const [sortKey, filterKey, pageKey] = ["sort", "filter", "page"].map((key) => `${name}.${key}`);
  let pageNumber, pageCount;

  function renderTable() {
    const sortOrder = Number(state.get(sortKey)); // the 1-based column number, negated for descending order
    const sortHeader = headers[Math.abs(sortOrder) - 1];
    const filter = state.get(filterKey) ?? "";
    let matchingRows = filterRows(rows, filter);
    if (sortHeader) matchingRows = sortRows(matchingRows, sortHeader.cellIndex, Math.sign(sortOrder), sortHeader.classList.contains("number"));
    for (const header of headers) header.removeAttribute("aria-sort");
    sortHeader?.setAttribute("aria-sort", sortOrder > 0 ? "ascending" : "descending");
    if (filterInput && filterInput.value !== filter) filterInput.value = filter;

    const isPrinting = document.body.classList.contains("printing");
    pageCount = Math.max(Math.ceil(matchingRows.length / pageSize), 1);
    pageNumber = Math.min(Math.max(parseInt(state.get(pageKey)) || 1, 1), pageCount);
    const offset = isPrinting ? 0 : (pageNumber - 1) * pageSize;
    const maxRows = isPrinting && !container.closest(".collapsible") ? MAX_PRINTED_ROWS : pageSize;
    const visibleRows = matchingRows.slice(offset, offset + maxRows);
    renderRows(table, visibleRows, cellRenderers[name]);

    const [from, to, total] = [offset + 1, offset + visibleRows.length, matchingRows.length].map((number) => number.toLocaleString("en"));
    const rowRange = matchingRows.length ? `Rows ${from} to ${to} of ${total}` : "No rows";
    const isPartial = visibleRows.length < matchingRows.length;
    container.querySelector("[role=status]").textContent = filter ? `${rowRange} that match "${filter}"` : isPartial ? rowRange : "";
    previousButton.hidden = nextButton.hidden = pageCount === 1;
    previousButton.ariaDisabled = pageNumber === 1;
    nextButton.ariaDisabled = pageNumber === pageCount;
  }

  headers.forEach((header, columnIndex) =>
    header.addEventListener("click", () => {
      const ascendingOrder = columnIndex + 1;
      const isAscending = state.get(sortKey) === `${ascendingOrder}`;
      updateState({ [sortKey]: isAscending ? -ascendingOrder : ascendingOrder, [pageKey]: "" });
    }),
  );
  filterInput?.addEventListener("input", () => updateState({ [filterKey]: filterInput.value, [pageKey]: "" }));
  previousButton.addEventListener("click", () => updateState({ [pageKey]: Math.max(pageNumber - 1, 1) }));
  nextButton.addEventListener("click", () => updateState({ [pageKey]: Math.min(pageNumber + 1, pageCount) }));
  container.querySelector(".download").addEventListener("click", () => downloadCsv(name, csv));
  container.closest("details")?.addEventListener("toggle", () => fitTableLayout(table));
  watchState([sortKey, filterKey, pageKey, ...(name === "segments" ? ["segment", "of"] : [])], renderTable);
  tableRenderers.push(renderTable);
}

function initTables(tablesByName) {
  for (const container of document.querySelectorAll("[data-table]")) initTable(container, tablesByName[container.dataset.table]);
}
