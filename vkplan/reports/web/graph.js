// The drawing of the graph after a pass.

const BOX_LETTERS = 33;

// Names tend to differ at their ends.
const shortened = (text, most = BOX_LETTERS) => (text.length > most ? `…${text.slice(1 - most)}` : text);

function nodeBox(node, pass, left) {
  const fused = node.origin.length > 1 ? `${node.origin.length} fused: ` : "";
  const marks = [
    pass.changes().has(node) && "added",
    query() && matches("node", node) && "found",
    node.within && "within",
  ];
  const attributes = {
    class: ["node", node.kind, ...marks].filter(isGiven).join(" "),
    style: `left: ${left}px; width: ${BOX.width}px; height: ${BOX.height}px`,
    title: [nodeLabel(node), node.origin.join(", "), node.within].filter(isGiven).join("\n"),
  };
  const lines = [
    html("strong", {}, `${node.kind} ${shortened(node.name, BOX_LETTERS - node.kind.length - 1)}`),
    html("span", {}, shortened(node.type)),
    faint(fused + shortened(node.origin.join(", "), BOX_LETTERS - fused.length)),
  ];
  return choice(node, html("div", attributes, lines));
}

class GraphDrawing {
  #edges = svg("path", { class: "edges" });
  #chosenEdges = svg("path", { class: "edges chosen" });
  #lines = svg("svg", {}, this.#edges, this.#chosenEdges);
  #sheet = html("div", { class: "sheet", role: "listbox", "aria-label": "The graph" });
  element = html("div", { class: "canvas" }, this.#sheet);
  chooser = new Chooser(this.#sheet, (node) => chosen("node", node));

  #laidOut = remembering((pass) => {
    const layout = layOut(pass.nodes(), pass.graph.sources);
    this.#sheet.style.width = `${layout.width}px`;
    this.#lines.setAttribute("height", layout.height);
    this.#edges.setAttribute("d", layout.places.flatMap((to) => to.sources.map((from) => edgePath(from, to))).join(""));
    return layout;
  });

  // Boxes show whether they are found, so a new query needs new ones.
  #drawBoxes = remembering((pass, _query) => {
    const [{ places, rows }, nodes] = [this.#laidOut(pass), pass.nodes()];
    const box = (each) => nodeBox(nodes[each.at], pass, cornerOf(each)[0]);
    const rowOfBoxes = (row) => html("div", { style: `height: ${BOX.down}px` }, row.map(box));
    const bands = new Bands(rows, rowOfBoxes, { height: BOX.down });
    this.boxOf = (node) => {
      const { row, column } = places[pass.places().get(node)];
      return bands.elementAt(row).children[column];
    };
    this.#sheet.replaceChildren(this.#lines, ...bands.elements);
    this.chooser.offer(nodes, this.boxOf);
  });

  #markEdges = remembering((pass, node) => {
    const { places } = this.#laidOut(pass);
    const own = places[pass.places().get(node)];
    const inward = own?.sources.map((from) => edgePath(from, own)) ?? [];
    const outward = places.filter((to) => to.sources.includes(own)).map((to) => edgePath(own, to));
    this.#chosenEdges.setAttribute("d", [...inward, ...outward].join(""));
  });

  update(pass, node, zoom, reveals) {
    this.#drawBoxes(pass, query());
    this.#markEdges(pass, node);
    this.#sheet.style.zoom = zoom;
    this.chooser.mark(node, reveals);
  }
}
