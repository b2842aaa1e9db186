// Finding things by name.

const query = () => place.text("q").trim();
const titlesOf = (dispatches) => dispatches.flatMap((dispatch) => dispatch.nodes);
const resultsOf = (titles) =>
  variant()
    .onnxNodes(titles)
    .flatMap((node) => node.results);
const namesOf = (items) => items.map((item) => item.name);

// A few of the ONNX nodes of a dispatch. Those that were searched for are not among the rest.
function nodesText(titles, most = 4) {
  if (titles.length <= most) return titles.join(", ");
  const text = query().toLowerCase();
  const rank = (title) => (title.toLowerCase() === text ? 0 : title.toLowerCase().includes(text) ? 1 : 2);
  return `${titles
    .toSorted((a, b) => rank(a) - rank(b))
    .slice(0, most)
    .join(", ")} and ${titles.length - most} more`;
}

// For each kind of thing, the names that find it, in groups. An exact match in an earlier group ranks higher.
const NAMES = {
  dispatch: (d) => [
    d.nodes,
    [...namesOf(d.writes), ...resultsOf(d.nodes)],
    namesOf(d.reads),
    [d.kernel, d.algorithm, d.formats],
  ],
  tensor: (t) => [[t.name], titlesOf(t.writers), titlesOf(t.readers), [t.role, t.storage, t.format]],
  node: (n) => [[n.name, ...n.origin], [n.kind]],
  onnx: (o) => [[o.title], o.results],
};

// All of a thing's names, each between line ends. Every key that is typed searches thousands of these.
const searched = (kind, item) =>
  (item.searched ??= `\n${NAMES[kind](item)
    .flat()
    .map((name) => name.trim())
    .join("\n")}\n`.toLowerCase());
const matches = (kind, item) => searched(kind, item).includes(query().toLowerCase());

// The items that have the query itself as a name. One in the same case comes before one that is not.
function exactMatches(kind, items) {
  const [text, lower] = [query(), query().toLowerCase()];
  const rank = (item) => {
    const equal = NAMES[kind](item).map((names) =>
      names.map((name) => name.trim()).filter((name) => name.toLowerCase() === lower),
    );
    const group = equal.findIndex((names) => names.length);
    return 2 * group + !equal[group]?.includes(text);
  };
  const line = `\n${lower}\n`;
  const ranked = items.filter((item) => searched(kind, item).includes(line)).map((item) => [rank(item), item]);
  return ranked.sort(([a], [b]) => a - b).map(([, item]) => item);
}

// The items that match, exact ones first, and otherwise in the order given.
function found(kind, items) {
  if (!query()) return items;
  const lower = query().toLowerCase();
  const partial = items.filter((item) => searched(kind, item).includes(lower));
  const exact = new Set(exactMatches(kind, partial));
  return [...exact, ...partial.filter((item) => !exact.has(item))];
}
