// Where a graph's boxes and edges lie.

const BOX = { width: 236, height: 50, across: 256, down: 72, margin: 30 };
const MOST_COLUMNS = 5;

// The places of the nodes, which come in order of execution, and the same in rows.
function layOut(nodes, sources) {
  const places = nodes.map((_, at) => ({ at, column: 0, latest: Infinity }));
  for (const each of places) {
    each.sources = sources[each.at].map((at) => places[at]);
    each.layer = largest(each.sources.map((source) => source.layer + 1));
    each.varies = nodes[each.at].kind === "Input" || each.sources.some((source) => source.varies);
  }
  // A node sinks to just above its first reader. Otherwise all that is made from constants would crowd the top.
  for (const each of places.toReversed()) {
    if (each.latest < Infinity) each.layer = each.latest;
    for (const source of each.sources) source.latest = Math.min(source.latest, each.layer - 1);
  }
  const [layers, rows] = [[], []];
  for (const each of places) (layers[each.layer] ??= []).push(each);
  // The path from the inputs keeps to the left, and a node lies under its sources.
  const pull = (each) => each.sources.reduce((least, source) => Math.min(least, source.column), MOST_COLUMNS);
  for (const layer of layers.filter(Boolean)) {
    for (const [number, each] of layer.sort((a, b) => b.varies - a.varies || pull(a) - pull(b)).entries()) {
      each.column = number % MOST_COLUMNS;
      if (!each.column) rows.push([]);
      each.row = rows.length - 1;
      rows.at(-1).push(each);
    }
  }
  const width = largest(rows.map((row) => row.length)) * BOX.across + BOX.margin;
  return { places, rows, width, height: rows.length * BOX.down };
}

const cornerOf = ({ column, row }) => [BOX.margin + column * BOX.across, row * BOX.down];

// An edge that skips rows runs down the gutter beside its source, so that it passes behind no box.
function edgePath(from, to) {
  const [[left, top], [x, y], gap] = [cornerOf(from), cornerOf(to), BOX.down - BOX.height];
  const [bottom, middle] = [top + BOX.height, BOX.width / 2];
  if (to.row - from.row === 1)
    return `M${left + middle} ${bottom}C${left + middle} ${y - gap / 2} ${x + middle} ${y - gap / 2} ${x + middle} ${y}`;
  const gutter = left - 5 - 5 * (from.row % 3);
  return `M${left + 20} ${bottom}Q${gutter} ${bottom} ${gutter} ${bottom + gap}V${y - gap}Q${gutter} ${y - gap / 2} ${x + 20} ${y}`;
}
