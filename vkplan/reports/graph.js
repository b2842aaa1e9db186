// The graph after each pass, and what the pass changed.

const BOX = { width: 236, height: 50, across: 256, down: 72, margin: 40, letters: 33 };
const LISTED_CHANGES = 200;

// Layers by the longest path, each ordered under its nodes' sources. Nodes come in order of execution.
function layOut(count, edges) {
  const places = Array.from({ length: count }, () => ({ layer: 0, column: 0, sources: [], readers: [] }));
  for (const [from, to] of edges) {
    places[to].sources.push(places[from]);
    places[from].readers.push(places[to]);
  }
  for (const place of places) place.layer = largest(place.sources.map((source) => source.layer + 1));
  for (const place of places) {
    // What is made from constants alone sits just above its first reader, or the top row would be endless.
    if (!place.sources.length && place.readers.length) {
      place.layer = place.readers.reduce((least, reader) => Math.min(least, reader.layer), Infinity) - 1;
    }
  }
  const layers = [];
  for (const place of places) (layers[place.layer] ??= []).push(place);
  const pull = ({ sources }) => (sources.length ? sources.reduce((sum, s) => sum + s.column, 0) / sources.length : count);
  layers.forEach((layer) => layer.sort((a, b) => pull(a) - pull(b)).forEach((place, column) => (place.column = column)));
  for (const place of places) {
    place.x = BOX.margin + place.column * BOX.across;
    place.y = BOX.margin / 2 + place.layer * BOX.down;
  }
  return places;
}

// An edge that skips layers runs down the gutter beside its source, so that it passes behind no box.
function edgePath(from, to) {
  const [x0, y0, x1, y1] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2, to.y];
  const gap = BOX.down - BOX.height;
  if (to.layer - from.layer === 1) return `M${x0} ${y0}C${x0} ${y0 + gap / 2} ${x1} ${y1 - gap / 2} ${x1} ${y1}`;
  const gutter = from.x - 5 - 5 * (from.layer % 3);
  return `M${from.x + 20} ${y0}Q${gutter} ${y0} ${gutter} ${y0 + gap}V${y1 - gap}Q${gutter} ${y1 - gap / 2} ${to.x + 20} ${y1}`;
}

const shortened = (text, most = BOX.letters) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const nodeLabel = (node) => `${node.kind} ${node.name}`;

function changesOf(data, index) {
  const [before, after] = [new Set(data.passes[Math.max(index - 1, 0)].nodes), new Set(data.passes[index].nodes)];
  return { added: [...after].filter((id) => !before.has(id)), removed: [...before].filter((id) => !after.has(id)) };
}

function nodeBox(node, place, classes, click) {
  const fused = node.origin.length > 1 ? `${node.origin.length} fused: ` : "";
  const lines = [
    ["strong", `${node.kind} ${shortened(node.name, BOX.letters - node.kind.length - 1)}`],
    ["", shortened(node.type)],
    ["faint", fused + shortened(node.origin.join(", "), BOX.letters - fused.length)],
  ];
  return svg(
    "g",
    { class: `node ${node.kind} ${classes}`, transform: `translate(${place.x} ${place.y})`, click },
    svg("rect", { width: BOX.width, height: BOX.height, rx: 5 }),
    lines.map(([style, text], line) => svg("text", { class: style, x: 8, y: 15 + 14 * line }, text)),
  );
}

function drawPass(data, index, canvas, toolbar) {
  const pass = data.passes[index];
  const { added, removed } = changesOf(data, index);
  const isAdded = new Set(added);
  const places = layOut(pass.nodes.length, pass.edges);
  const pathsOf = (edges) => edges.map(([from, to]) => edgePath(places[from], places[to])).join("");
  const highlight = svg("path", { class: "edges chosen" });
  const nodeAt = (at) => data.nodes[pass.nodes[at]];
  const linkTo = (at) => link(nodeLabel(nodeAt(at)), () => select(at, true));

  function select(at, reveal) {
    const node = nodeAt(at);
    const own = pass.edges.filter((edge) => edge.includes(at));
    const related = (id) => data.nodes[id].name === node.name || data.nodes[id].origin.some((o) => node.origin.includes(o));
    const replaced = isAdded.has(pass.nodes[at]) ? removed.filter(related).slice(0, LISTED_CHANGES) : [];
    choose(boxes[at]);
    highlight.setAttribute("d", pathsOf(own));
    if (reveal) boxes[at].scrollIntoView({ block: "center", inline: "nearest" });
    showDetail(
      nodeLabel(node),
      html("pre", {}, node.text),
      section("ONNX nodes", node.origin.map((name) => html("div", {}, name))),
      section("Reads", own.filter(([, to]) => to === at).map(([from]) => linkTo(from))),
      section("Read by", own.filter(([from]) => from === at).map(([, to]) => linkTo(to))),
      section("Before this pass", replaced.map((id) => html("pre", { class: "removed" }, data.nodes[id].text))),
    );
  }

  const all = [...pass.nodes.keys()];
  const found = new Set(query() ? all.filter((at) => matches(nodeLabel(nodeAt(at)), nodeAt(at).origin)) : []);
  const boxes = all.map((at) => {
    const classes = `${isAdded.has(pass.nodes[at]) ? "added" : ""} ${found.has(at) ? "found" : ""}`;
    return nodeBox(nodeAt(at), places[at], classes, () => select(at, false));
  });
  const width = largest(places.map((place) => place.x)) + BOX.width + BOX.margin;
  const height = largest(places.map((place) => place.y)) + BOX.down;
  const edges = svg("path", { class: "edges", d: pathsOf(pass.edges) });
  const drawing = svg("svg", { viewBox: `0 0 ${width} ${height}`, width }, edges, highlight, boxes);
  canvas.replaceChildren(drawing);

  const zoom = (event) => drawing.setAttribute("width", width * event.target.value);
  toolbar.replaceChildren(
    html("input", { type: "range", min: 0.1, max: 1.5, step: 0.05, value: 1, "aria-label": "Zoom", input: zoom }),
    html("span", { class: "faint" }, query() ? `${found.size} found` : "A green border marks what this pass made or changed."),
  );

  const listed = (title, items, show) =>
    section(
      `${title}: ${items.length}${items.length > LISTED_CHANGES ? `, the first ${LISTED_CHANGES} listed` : ""}`,
      items.slice(0, LISTED_CHANGES).map(show),
    );
  const showRemoved = (node) => link(nodeLabel(node), () => showDetail(nodeLabel(node), html("pre", {}, node.text)));
  showDetail(
    `After ${pass.name}`,
    index > 0 && !added.length && !removed.length && html("p", {}, "This pass changed nothing."),
    listed("Found", [...found], linkTo),
    listed("Made or changed", all.filter((at) => isAdded.has(pass.nodes[at])), linkTo),
    listed("Removed or replaced", removed.map((id) => data.nodes[id]), showRemoved),
  );
  if (found.size) boxes[[...found][0]].scrollIntoView({ block: "center", inline: "nearest" });
}

function passesView(data, view, state) {
  const [canvas, toolbar] = [html("div", { class: "canvas" }), html("div", { class: "toolbar" })];
  const buttons = data.passes.map((pass, index) => {
    const { added, removed } = changesOf(data, index);
    const click = () => {
      state.pass = index;
      choose(buttons[index]);
      drawPass(data, index, canvas, toolbar);
    };
    const counts = html(
      "small",
      { class: "faint" },
      `${pass.nodes.length} nodes `,
      added.length > 0 && html("span", { class: "added" }, `+${added.length} `),
      removed.length > 0 && html("span", { class: "removed" }, `−${removed.length}`),
    );
    return html("button", { click }, pass.name, counts);
  });
  view.replaceChildren(html("div", { class: "passes" }, html("div", { class: "pass-list" }, buttons), toolbar, canvas));
  const current = buttons[state.pass ?? buttons.length - 1];
  current.click();
  current.scrollIntoView({ block: "nearest" });
}
