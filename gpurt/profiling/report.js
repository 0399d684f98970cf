// A click on a column's heading sorts by it, and a second click reverses the order.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const numeric = heading.classList.contains("number");
    const sorted = heading.getAttribute("aria-sort");
    const descending = sorted ? sorted === "ascending" : numeric;
    const cell = (row) => row.cells[heading.cellIndex];
    const compare = numeric
      ? (a, b) => Number(cell(a).dataset.value) - Number(cell(b).dataset.value) || 0
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  });
}
