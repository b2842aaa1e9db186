// The pane that describes one dispatch, tensor, IR node or ONNX node.

function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => isGiven(value));
  return html(
    "dl",
    {},
    given.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

function section(title, items, line = (item) => item) {
  const bands = new Bands(items, (item) => html("div", {}, line(item)));
  return items.length > 0 && html("section", {}, html("h3", {}, title), bands.elements);
}

const heading = (title, ...links) => [html("h2", {}, title), html("p", { class: "views" }, separated(links, " · "))];
const onnxLine = (node) => [onnxLink(node), node.operator && faint(` ${node.operator}`)];
const unique = (items) => [...new Set(items)];

// The tensors that some dispatches read and write.
function operands(dispatches, titles = ["Reads", "Writes"]) {
  const tensors = ["reads", "writes"].map((key) => unique(dispatches.flatMap((dispatch) => dispatch[key])));
  return tensors.map((each, at) => section(titles[at], each, tensorLine));
}

function dispatchDetails(dispatch) {
  const { passes, sizes, registers, shaders } = variant();
  const { timing, node, estimated_registers: estimate } = dispatch;
  const { flops, bytes } = timing ?? dispatch;
  return [
    heading(
      `Dispatch ${dispatch.index}: ${dispatch.kernel}`,
      dispatchLink(dispatch, "In Dispatches"),
      node && nodeLink(node, passes.at(-1), "In Passes"),
      dispatchLink(dispatch, "In Memory", "Memory"),
    ),
    facts({
      algorithm: dispatch.algorithm,
      schedule: dispatch.schedule,
      why: dispatch.reason,
      runs: dispatch.within.join(", "),
      "runs if": dispatch.when,
      formats: dispatch.formats,
      workgroups: shapeText(dispatch.grid),
      constants: dispatch.constants.join(", "),
      "at sizes": sizes,
      work: `${flops.toLocaleString("en")} FLOP, ${bytesText(bytes)}${timing?.repeats ? ", in each iteration" : ""}`,
      time: timing && timeText(timing),
      "estimated registers": estimate && `${estimate} of ${registers}`,
      registers: timing?.registers,
      spills: timing?.spills,
    }),
    operands([dispatch]),
    section("ONNX nodes", variant().onnxNodes(dispatch.nodes), onnxLine),
    section("GLSL", [html("pre", {}, shaders[dispatch.shader])]),
  ];
}

function timeText({ ms, repeats }) {
  return ms ? `${(ms * 1e3).toFixed(1)} µs${repeats ? ", over all iterations" : ""}` : "it did not run";
}

function tensorDetails(tensor) {
  const { plan, passes, dispatches } = variant();
  const [last, isArena] = [passes.at(-1), tensor.role === "arena"];
  const isInput = (node) => node.kind === "Input" && node.name === tensor.name;
  const maker = tensor.writers.findLast((writer) => writer.node)?.node ?? last?.nodes().find(isInput);
  const state =
    tensor.role === "state" && plan.state.find(({ input, output }) => [input, output].includes(tensor.name));
  const ends = unique(tensor.lifetime).map((at) => dispatches[at] && dispatchLink(dispatches[at]));
  return [
    heading(
      tensor.name,
      tensorLink(tensor, "In Tensors", "Tensors"),
      maker && nodeLink(maker, last, "In Passes"),
      isArena && tensorLink(tensor, "In Memory", "Memory"),
    ),
    facts({
      type: tensor.dtype + shapeText(tensor.shape),
      role: tensor.role,
      state: state && stateLine(state),
      "held as": `${tensor.format} in ${tensor.storage === "image" ? "an" : "a"} ${tensor.storage}`,
      elempack: `${tensor.elempack}, along axis ${tensor.inner_axis}`,
      size: bytesText(tensor.bytes) + (tensor.shape.every(Number.isInteger) ? "" : " at its largest"),
      place:
        tensor.offset === null
          ? isGiven(tensor.image) && `image ${tensor.image}`
          : `block ${tensor.block}, offset ${tensor.offset}`,
      alive: isArena && separated(ends, " to "),
    }),
    section("Why", tensor.reason.split("; ")),
    section("Written by", tensor.writers, dispatchLine),
    section("Read by", tensor.readers, dispatchLine),
  ];
}

function stateLine({ input, output, update }) {
  const named = (name) => {
    const tensor = variant().tensors.find((each) => each.role === "state" && each.name === name);
    return tensor ? tensorLink(tensor) : name;
  };
  return [named(output), " becomes the next run's ", named(input), `, ${update}`];
}

function nodeDetails(node) {
  const { pass, passes } = variant();
  const [before, isHere] = [pass.changes().get(node), pass.holds(node)];
  const earlier = before?.map((each) => each.text);
  const doing = variant()
    .onnxNodes(node.origin)
    .flatMap((each) => each.dispatches);
  // Before the last pass, a node's work is known only by the ONNX nodes that it came from.
  const final = passes.at(-1).holds(node) ? node.dispatches : unique(doing);
  const input = node.kind === "Input" && variant().tensors.find((tensor) => tensor.name === node.name);
  return [
    heading(
      nodeLabel(node),
      nodeLink(node, pass, `${isHere ? "After" : "Removed by"} ${pass.name}`),
      input && tensorLink(input, "In Tensors"),
    ),
    isHere ? differing(node.text, earlier ?? [node.text], "added") : differing(node.text, [], "removed"),
    isHere && section("Before this pass", earlier ?? [], (text) => differing(text, [node.text], "removed")),
    facts({ within: node.within }),
    section("ONNX nodes", variant().onnxNodes(node.origin), onnxLine),
    section("Sources", pass.sourcesOf(node), (each) => nodeLink(each, pass)),
    section("Readers", pass.readersOf(node), (each) => nodeLink(each, pass)),
    section("Runs in", final, dispatchLine),
    operands(final, ["Tensors read there", "Tensors written there"]),
  ];
}

function onnxDetails(node) {
  const { passes, tensors, onnxByTitle } = variant();
  const stored = (name) => tensors.find((tensor) => tensor.name === name);
  const resultLine = (name) =>
    stored(name) ? tensorLine(stored(name)) : [name, faint(" is not stored under this name")];
  const imported = passes[0]?.nodes().find((each) => each.origin.includes(node.title));
  const steps = passes
    .map((pass) => [pass.index ? pass.changeOf(node.title) : imported, pass])
    .filter(([each]) => each);
  const holder = onnxByTitle.get(node.holder);
  return [
    heading(node.title),
    html("p", {}, `This ONNX node${node.operator ? ` (${node.operator})` : ""} `, fateOf(node), "."),
    facts({ within: holder && onnxLink(holder) }),
    section("Results", node.results, resultLine),
    section("Runs in", node.dispatches, dispatchLine),
    operands(node.dispatches, ["Tensors read there", "Tensors written there"]),
    section("Passes that changed it", steps, ([each, pass]) => nodeLink(each, pass, pass.name)),
    section("Nodes within it", node.members, onnxLine),
  ];
}

const DETAILS = new Map(
  Object.entries({ dispatch: dispatchDetails, tensor: tensorDetails, node: nodeDetails, onnx: onnxDetails }),
);

// The thing of this kind that is chosen, or null.
function selection(kind) {
  const { dispatches, tensors, nodes, onnx, pass } = variant();
  const item = place.item(kind, { dispatch: dispatches, tensor: tensors, node: nodes, onnx }[kind]);
  return kind === "node" && item && !pass.knows(item) ? null : item;
}
