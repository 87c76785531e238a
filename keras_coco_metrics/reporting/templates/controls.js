// The choices that the whole page follows. Each part adds a function to `views`, and shows what `choice` holds.
const views = [];
const choice = { label: ALL, kind: null, score: data.best[ALL] ?? -Infinity, text: "", fewest: "", most: "" };
const SCORE_SPAN = [Math.min(0, levels[0] ?? 0), Math.max(1, levels.at(-1) ?? 1)];
const SLIDER_STEPS = Number(byId("slider").max);
const PAGE_MARK = byId("data").textContent.slice(-16); // gzip ends in a checksum

// The choices stay with the browser's history, so that they are there on coming back. Safari limits how often.
let pendingSave;
const save = () => history.replaceState({ choice, page: PAGE_MARK }, "");

function choose(changes) {
  Object.assign(choice, changes);
  if (!data.hasEveryScore && choice.score > levels[0]) choice.score = levels[levelAt(choice.score)] ?? choice.score;
  for (const view of views) view();
  clearTimeout(pendingSave);
  if (Object.keys(changes).join() === "score") pendingSave = setTimeout(save, 200);
  else save();
}

function isListed(label) {
  const objects = data.objects[label];
  return objects >= Number(choice.fewest) && (choice.most === "" || objects <= Number(choice.most));
}

{
  const [low, high] = SCORE_SPAN;
  const options = names.map((name, label) => new Option(`${name} (${whole(data.objects[label])})`, label));
  byId("class").append(new Option("All classes", ALL), ...options.toSorted((a, b) => collator.compare(a.text, b.text)));

  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("class").onchange = ({ target }) => choose({ label: Number(target.value) });
  byId("kind").onchange = ({ target }) => choose({ kind: target.value === "" ? null : Number(target.value) });
  byId("score").onchange = ({ target }) => choose({ score: target.value === "" ? -Infinity : target.valueAsNumber });
  byId("slider").oninput = ({ target }) => {
    const score = low + (target.valueAsNumber / SLIDER_STEPS) * (high - low);
    choose({ score: target.valueAsNumber ? Number(score.toPrecision(4)) : low });
  };
  byId("best").onclick = () => choose({ score: data.best[choice.label] });
  addEventListener("hashchange", save);
  // Whatever is scrolled to must clear the bar, which stays on top.
  new ResizeObserver(([{ target }]) => {
    document.documentElement.style.scrollPaddingTop = `${target.offsetHeight + 12}px`;
  }).observe(byId("controls"));

  views.push(() => {
    const { label, kind, score } = choice;
    for (const [each, option] of options.entries()) option.hidden = each !== label && !isListed(each);
    byId("class").value = label;
    byId("kind").value = kind ?? "";
    byId("score").value = Number.isFinite(score) ? score : "";
    byId("slider").value = Math.max(0, ((score - low) / (high - low)) * SLIDER_STEPS);
    byId("slider").ariaValueText = byId("score").value || "any score";
    byId("best").disabled = data.best[label] === null;
    for (const subject of document.querySelectorAll(".subject")) subject.textContent = names[label] ?? "";

    const counts = countsByClass(score)[label];
    byId("counts").replaceChildren(
      `${whole(counts.true_positives)} found · ${whole(counts.false_positives)} false · ${whole(counts.misses)} missed`,
      html("span", { class: "wide" }, ` · precision ${decimal(counts.precision)} · recall ${decimal(counts.recall)}`),
      ` · F1 ${decimal(counts.f1)}`,
    );
  });
}
