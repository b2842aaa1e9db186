// The Passes tab: the passes, the changes that one made or the nodes that are found in it, and its graph.

const ZOOM = { min: 0.2, max: 1.5, step: 0.05 };

function passEntry(pass) {
  const counts = [
    pass.madeCount > 0 && html("span", { class: "added" }, ` +${pass.madeCount}`),
    pass.goneCount > 0 && html("span", { class: "removed" }, ` −${pass.goneCount}`),
  ];
  const isIdle = pass.index > 0 && !pass.madeCount && !pass.goneCount;
  return choice(pass, html("div", { class: isIdle && "faint" }, pass.name, html("small", {}, counts)));
}

function nodeEntry(node, pass) {
  const before = pass.changes().get(node);
  const [kind, sign] = !pass.holds(node) ? ["removed", "− "] : !before ? [] : ["added", before.length ? "~ " : "+ "];
  return choice(node, html("div", {}, html("span", { class: kind }, sign), nodeLabel(node)));
}

class PassesView {
  kind = "node";
  #passList = html("div", { class: "pass-list", role: "listbox", "aria-label": "Passes" });
  #nodeList = html("div", { class: "change-list", role: "listbox", "aria-label": "Changes" });
  #listTitle = html("h3", {});
  #position = faint();
  #graph = new GraphDrawing();
  #zoom = html("input", { type: "range", ...ZOOM, input: () => place.amend({ zoom: this.#zoom.value }) });
  #passes = new Chooser(this.#passList, (pass) => ({
    pass: pass.index,
    node: pass.counterpartOf(selection("node"))?.index,
  }));
  #listed = new Chooser(this.#nodeList, (node) => chosen("node", node));

  constructor({ passes }) {
    const button = (text, direction) => html("button", { click: () => this.stepChange(direction) }, text);
    const zoom = html("label", {}, "Zoom ", this.#zoom);
    const toolbar = html(
      "div",
      { class: "toolbar" },
      button("‹ Previous", -1),
      button("Next ›", 1),
      this.#position,
      zoom,
    );
    const lists = html("div", { class: "lists" }, this.#passList, this.#listTitle, this.#nodeList);
    this.element = html("div", { class: "passes" }, lists, toolbar, this.#graph.element);
    this.#passList.append(...passes.map(passEntry));
    this.#passes.offer(passes, (pass) => this.#passList.children[pass.index]);
  }

  #list = remembering((pass, text) => {
    const changed = [...pass.changes().keys()];
    const nodes = text ? found("node", [...pass.nodes(), ...changed.filter((node) => !pass.holds(node))]) : changed;
    const bands = new Bands(nodes, (node) => nodeEntry(node, pass), { height: 26 });
    const title = text ? `${nodes.length} found` : counted(nodes.length, "change");
    this.#listTitle.textContent = `${title}, of ${counted(pass.nodes().length, "node")}`;
    this.#nodeList.replaceChildren(...bands.elements);
    this.#nodeList.scrollTop = 0;
    this.#listed.offer(nodes, (node) => bands.elementAt(nodes.indexOf(node)));
    return nodes;
  });

  #revealFirstFound = remembering((nodes, pass) => {
    if (query() && pass.holds(nodes[0]) && !nodes.includes(selection("node"))) reveal(this.#graph.boxOf(nodes[0]));
  });

  get chooser() {
    const [nodes, node] = [this.#list(variant().pass, query()), selection("node")];
    const isListed = query() || (node ? nodes.includes(node) : nodes.length);
    return isListed ? this.#listed : this.#graph.chooser;
  }

  update(reveals) {
    const [{ pass }, node] = [variant(), selection("node")];
    const nodes = this.#list(pass, query());
    this.#zoom.value = place.text("zoom") || 1;
    this.#position.textContent = nodes.includes(node) ? `${nodes.indexOf(node) + 1} of ${nodes.length}` : "";
    this.#passes.mark(pass, reveals);
    this.#listed.mark(node, true);
    this.#graph.update(pass, node, this.#zoom.value, reveals || this.#nodeList.contains(document.activeElement));
    this.#revealFirstFound(nodes, pass);
    return { count: nodes.length, noun: "node" };
  }

  // Past a pass's last change comes the first of the next pass that has any.
  stepChange(direction) {
    const { pass, passes } = variant();
    const nodes = this.#list(pass, query());
    const at = nodes.indexOf(selection("node"));
    const within = at < 0 ? nodes.at(Math.min(direction, 0)) : nodes[at + direction];
    if (within) return place.amend(chosen("node", within));
    const further = direction > 0 ? passes.slice(pass.index + 1) : passes.slice(0, pass.index).reverse();
    const next = !query() && further.find((each) => each.changes().size);
    if (next)
      place.amend({ pass: next.index, ...chosen("node", [...next.changes().keys()].at(Math.min(direction, 0))) });
  }
}
