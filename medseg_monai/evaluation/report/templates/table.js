// Only one page of rows is ever in the document, and cells are set as text, never as markup.
const PAGE_SIZE = 50;
const getElement = (id) => document.getElementById(id);
const rows = JSON.parse(getElement("rows").textContent);
const headers = [...document.querySelectorAll("#cases th")];
const collator = new Intl.Collator(undefined, { numeric: true });
let pageIndex = 0;

function renderTable() {
  const query = getElement("filter").value.toLowerCase();
  const matchingRows = rows.filter((row) =>
    row.some((cell) => typeof cell === "string" && cell.toLowerCase().includes(query)),
  );
  const firstIndex = pageIndex * PAGE_SIZE;
  const visibleRows = matchingRows.slice(firstIndex, firstIndex + PAGE_SIZE);
  const body = document.querySelector("#cases tbody");
  body.replaceChildren();
  for (const row of visibleRows) {
    const tableRow = body.insertRow();
    row.forEach((cell, column) => {
      const digits = headers[column].dataset.key === "hd95" && cell >= 1 ? 1 : 4;
      tableRow.insertCell().textContent = typeof cell === "number" ? cell.toFixed(digits) : cell;
    });
  }
  getElement("range").textContent = visibleRows.length
    ? `${firstIndex + 1} to ${firstIndex + visibleRows.length} of ${matchingRows.length}`
    : "No match";
  getElement("previous").disabled = pageIndex === 0;
  getElement("next").disabled = firstIndex + PAGE_SIZE >= matchingRows.length;
}

function sortByColumn(column) {
  const sign = headers[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headers.forEach((header) => header.removeAttribute("aria-sort"));
  headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  rows.sort(({ [column]: a }, { [column]: b }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  showPage(0);
}

function showPage(index) {
  pageIndex = index;
  renderTable();
}

headers.forEach((header, column) => header.addEventListener("click", () => sortByColumn(column)));
getElement("filter").addEventListener("input", () => showPage(0));
getElement("previous").addEventListener("click", () => showPage(pageIndex - 1));
getElement("next").addEventListener("click", () => showPage(pageIndex + 1));
sortByColumn(headers.findIndex((header) => header.dataset.key === "dice"));
