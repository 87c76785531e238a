// The table of the kinds of error.
if (data.errors) {
  const rows = [...byId("error-table").tBodies[0].rows];
  rows.forEach((row, kind) => (row.onclick = () => choose({ kind: choice.kind === kind ? null : kind })));

  views.push(() => {
    const { label, score } = choice;
    const counts = sumsByClass(data.tables.errors, score, kinds.length)[label];
    counts[MISSED] = data.objects[label] - counts[MISSED];
    const gains = data.errors.map((errors) => errors.ap_gain[label]);
    rows.forEach((row, kind) => {
      const [name, , here, all, gain, bar] = row.cells;
      name.firstChild.ariaPressed = kind === choice.kind;
      here.textContent = whole(counts[kind]);
      all.textContent = whole(data.errors[kind].count[label]);
      gain.textContent = decimal(gains[kind]);
      bar.firstChild.style.width = `${(100 * Math.max(0, gains[kind])) / Math.max(1e-9, ...gains)}%`;
    });
  });
}
