// Sorting and filtering the class table.
{
  const NAME_COLUMN = 1;
  const table = document.getElementById("class-table");
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];

  function sortBy(column) {
    const was = headings[column].ariaSort;
    const ascending = was ? was === "descending" : column <= NAME_COLUMN;
    for (const heading of headings) heading.ariaSort = null;
    headings[column].ariaSort = ascending ? "ascending" : "descending";

    const sign = ascending ? 1 : -1;
    // Undefined figures, shown as a dash, go last in either direction.
    const byNumber = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    const byName = (a, b) => sign * collator.compare(a, b);
    const compare = column === NAME_COLUMN ? byName : byNumber;
    const sorted = rows.toSorted((a, b) => compare(a.cells[column].textContent, b.cells[column].textContent));
    table.tBodies[0].replaceChildren();
    table.tBodies[0].append(...sorted);
  }

  headings.forEach((heading, column) => (heading.onclick = () => sortBy(column)));

  document.getElementById("class-filter").oninput = (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    for (const row of rows) {
      const [id, name] = row.cells;
      row.hidden = id.textContent !== wanted && !name.textContent.toLowerCase().includes(wanted);
    }
  };

  table.onclick = ({ target }) => {
    if (!target.dataset.label) return;
    for (const select of document.querySelectorAll("#curve-class, #confusion-class")) {
      select.value = target.dataset.label;
      select.onchange();
    }
  };
}
