// One variant of the plan, with references between its dispatches, tensors, IR nodes and ONNX nodes.

const data = JSON.parse(byId("data").textContent);
const NO_HISTORY = { nodes: [], graphs: [], passes: [], dispatched: [], onnx: [] };

class Variant {
  constructor({ plan, alive, registers, shaders, history, profile }) {
    const { nodes, graphs, passes, dispatched, onnx } = history ?? NO_HISTORY;
    Object.assign(this, { plan, alive, registers, shaders, profile });
    this.nodes = nodes.map((node, index) => Object.assign(node, { index, dispatches: [] }));
    this.passes = passes.map((pass, index) => new Pass(pass, index, graphs[pass.graph], this.nodes));
    this.dispatches = plan.dispatches;
    for (const dispatch of this.dispatches) {
      const [timing, node] = [profile?.dispatches[dispatch.index], this.nodes[dispatched[dispatch.index]]];
      Object.assign(dispatch, { reads: [], writes: [], timing, node });
      node?.dispatches.push(dispatch);
    }
    this.tensors = plan.tensors.map((tensor, index) => this.#linked(tensor, index));
    this.#gatherOnnxNodes(onnx);
  }

  #linked(tensor, index) {
    const [readers, writers] = [tensor.readers, tensor.writers].map((users) => users.map((at) => this.dispatches[at]));
    for (const reader of readers) reader.reads.push(tensor);
    for (const writer of writers) writer.writes.push(tensor);
    return Object.assign(tensor, { index, readers, writers });
  }

  // Nodes that share a title are one here. A plan alone knows only those that its dispatches name.
  #gatherOnnxNodes(members) {
    this.onnx = [];
    this.onnxByTitle = new Map();
    const known = (member) => {
      if (!this.onnxByTitle.has(member.title)) {
        this.onnx.push({ results: [], ...member, index: this.onnx.length, dispatches: [], members: [] });
        this.onnxByTitle.set(member.title, this.onnx.at(-1));
      }
      return this.onnxByTitle.get(member.title);
    };
    for (const member of members) {
      const node = known(member);
      this.onnxByTitle.get(member.holder)?.members.push(node);
    }
    for (const dispatch of this.dispatches)
      for (const title of dispatch.nodes) known({ title }).dispatches.push(dispatch);
  }

  onnxNodes(titles) {
    return titles.map((title) => this.onnxByTitle.get(title)).filter(Boolean);
  }

  get pass() {
    return place.item("pass", this.passes) ?? this.passes.at(-1);
  }

  // The sizes that work and time are given for, or null if there are no others.
  get sizes() {
    const highs = Object.fromEntries(this.plan.symbols.map((symbol) => [symbol.name, symbol.high]));
    return this.plan.symbols.length ? sizesText(this.profile?.sizes ?? highs) : null;
  }
}

// The graph after a pass. Its parts are worked out when first asked for, since a reader opens few passes.
class Pass {
  constructor({ name, changes }, index, graph, allNodes) {
    Object.assign(this, { name, index, graph });
    const nodesAt = (numbers) => numbers.map((number) => allNodes[number]);
    this.madeCount = changes.filter(([after]) => after !== null).length;
    this.goneCount = changes.reduce((count, [, before]) => count + before.length, 0);
    this.nodes = remembering(() => nodesAt(graph.nodes));
    this.places = remembering(() => new Map(this.nodes().map((node, at) => [node, at])));
    // From a node that the pass made, or removed with nothing in its place, to the nodes that were there before.
    this.changes = remembering(
      () => new Map(changes.map(([after, before]) => [allNodes[after ?? before[0]], nodesAt(before)])),
    );
  }

  holds(node) {
    return this.places().has(node);
  }

  knows(node) {
    return this.holds(node) || this.changes().has(node);
  }

  sourcesOf(node) {
    return (this.graph.sources[this.places().get(node)] ?? []).map((at) => this.nodes()[at]);
  }

  readersOf(node) {
    const own = this.places().get(node);
    return this.nodes().filter((_, at) => this.graph.sources[at].includes(own));
  }

  // The change that concerns an ONNX node, if there is one.
  changeOf(title) {
    const hasIt = (node) => node.origin.includes(title);
    return [...this.changes()].find(([node, before]) => hasIt(node) || before.some(hasIt))?.[0];
  }

  // What stands here for a node of another pass.
  counterpartOf(node) {
    if (!node || this.holds(node)) return node;
    const shares = (other) => other.origin.some((title) => node.origin.includes(title));
    return this.nodes().find((other) => node.name && other.name === node.name) ?? this.nodes().find(shares);
  }
}

const variants = data.variants.map((each) => remembering(() => new Variant(each)));
const variantNumber = () => place.index("variant", variants) ?? data.shown;
const variant = () => variants[variantNumber()]();
