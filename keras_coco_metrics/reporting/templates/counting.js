// Counts at any score threshold, from the tables of steps.py. A list by class has a last entry for all together.
const data = await unpack("data");
const { levels } = data;
const ALL = names.length;

// The keys and levels come as differences.
for (const table of Object.values(data.tables).flat()) {
  for (const column of [table.first, table.second, table.level]) {
    for (let row = 1; row < column.length; row++) column[row] += column[row - 1];
  }
}

// The lowest level that a threshold keeps. Only minus infinity keeps level -1, of scores that are no numbers.
function levelAt(score) {
  const level = score === -Infinity ? -1 : levels.findIndex((each) => each >= score);
  return level < 0 && score > -Infinity ? levels.length : level;
}

// Calls `visit(first, second, count)` for each row that the threshold keeps.
function eachKept({ first, second, level, count }, score, visit) {
  const lowest = levelAt(score);
  for (let row = 0; row < count.length; row++) if (level[row] >= lowest) visit(first[row], second[row], count[row]);
}

// Sums a table whose first key is the class, as `[class][second key]`.
function sumsByClass(table, score, keys) {
  const sums = data.objects.map(() => new Array(keys).fill(0));
  eachKept(table, score, (label, key, count) => {
    sums[label][key] += count;
    sums[ALL][key] += count;
  });
  return sums;
}

// For one class and second key, the count at each level. The first entry is for level -1.
function byLevel({ first, second, level, count }, label, key) {
  const counts = new Array(levels.length + 1).fill(0);
  for (let row = 0; row < count.length; row++) {
    if (second[row] === key && (label === ALL || first[row] === label)) counts[level[row] + 1] += count[row];
  }
  return counts;
}

const countsFrom = (hits, falses, objects) => ({
  true_positives: hits,
  false_positives: falses,
  misses: objects - hits,
  precision: hits / (hits + falses),
  recall: hits / objects,
  f1: (2 * hits) / (hits + falses + objects),
});

const countsByClass = (score) =>
  sumsByClass(data.tables.outcomes[0], score, 2).map(([falses, hits], label) =>
    countsFrom(hits, falses, data.objects[label]),
  );
