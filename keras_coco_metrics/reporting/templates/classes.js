// The class table: its counts follow the threshold, and it can be sorted and filtered.
{
  const table = byId("class-table");
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];
  const columnOf = (key) => headings.findIndex((heading) => heading.dataset.key === key);
  const [NAME, ID] = [columnOf("name"), columnOf("id")];
  const FILTERS = { text: byId("class-filter"), fewest: byId("fewest"), most: byId("most") };

  function sort() {
    const column = headings.findIndex((heading) => heading.ariaSort);
    if (column < 0) return;
    const sign = headings[column].ariaSort === "ascending" ? 1 : -1;
    // Undefined figures, shown as a dash, go last in either direction.
    const byNumber = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    const compare = column === NAME ? (a, b) => sign * collator.compare(a, b) : byNumber;
    const sorted = rows.toSorted((a, b) => compare(a.cells[column].textContent, b.cells[column].textContent));
    table.tBodies[0].replaceChildren();
    fill(table.tBodies[0], {}, sorted);
  }

  headings.forEach((heading, column) => {
    heading.onclick = () => {
      const ascending = heading.ariaSort ? heading.ariaSort === "descending" : column <= ID;
      for (const each of headings) each.ariaSort = null;
      heading.ariaSort = ascending ? "ascending" : "descending";
      sort();
    };
  });

  for (const [key, input] of Object.entries(FILTERS)) input.oninput = () => choose({ [key]: input.value });

  rows.forEach((row, label) => {
    row.cells[NAME].onclick = () => {
      choose({ label });
      byId("class").focus({ preventScroll: true });
      byId("errors").scrollIntoView();
    };
  });

  let countedAt;
  function showCounts() {
    const counts = countsByClass((countedAt = choice.score));
    for (const key of Object.keys(counts[ALL])) {
      const [column, show] = [columnOf(key), ["precision", "recall", "f1"].includes(key) ? decimal : String];
      rows.forEach((row, label) => (row.cells[column].firstChild.data = show(counts[label][key])));
    }
    sort();
  }

  views.push(() => {
    if (countedAt !== choice.score) showCounts();
    for (const [key, input] of Object.entries(FILTERS)) if (input.value !== choice[key]) input.value = choice[key];
    const wanted = choice.text.trim().toLowerCase();
    rows.forEach((row, label) => {
      const isNamed = row.cells[ID].textContent === wanted || names[label].toLowerCase().includes(wanted);
      row.hidden = !(isNamed && isListed(label));
      row.cells[NAME].firstChild.ariaPressed = label === choice.label;
    });
    byId("class-count").textContent = `${whole(rows.filter((row) => !row.hidden).length)} of ${whole(ALL)} classes`;
  });
}
