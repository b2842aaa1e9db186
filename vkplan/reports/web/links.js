// Links to each kind of thing, in the tab that shows it.

const chosen = (kind, item) => ({ shown: kind, [kind]: item.index });
const dispatchLabel = (dispatch) => `dispatch ${dispatch.index}`;
// A copy to an output is the work of no ONNX node.
const workText = ({ nodes, writes }) => (nodes.length ? nodesText(nodes) : `(writes ${nodesText(namesOf(writes))})`);
const nodeLabel = (node) => `${node.kind} ${node.name}`;

function link(text, changes) {
  const click = (event) => {
    if (isModified(event) || event.shiftKey) return;
    event.preventDefault();
    place.go(changes);
  };
  return html("a", { href: addressOf({ variant: variantNumber(), ...changes }), click }, text);
}

// A search that would hide the thing ends there.
function linkTo(text, kind, item, changes) {
  return link(text, { ...chosen(kind, item), ...changes, ...(matches(kind, item) ? {} : { q: "" }) });
}

function tensorLink(tensor, text = tensor.name, tab = undefined) {
  const staysInMemory = place.text("tab") === "Memory" && tensor.role === "arena";
  return linkTo(text, "tensor", tensor, { tab: tab ?? (staysInMemory ? "Memory" : "Tensors") });
}

const dispatchLink = (dispatch, text = dispatchLabel(dispatch), tab = "Dispatches") =>
  linkTo(text, "dispatch", dispatch, { tab });
const nodeLink = (node, pass, text = nodeLabel(node)) =>
  linkTo(text, "node", node, { tab: "Passes", pass: pass.index });
const onnxLink = (node) => link(node.title, chosen("onnx", node));

const tensorLine = (tensor) => [
  tensorLink(tensor),
  faint(` ${tensor.format}${shapeText(tensor.shape)}, ${bytesText(tensor.bytes)}`),
];
const dispatchLine = (dispatch) => [dispatchLink(dispatch), faint(` ${dispatch.kernel} ${workText(dispatch)}`)];

// What became of an ONNX node, as the rest of a sentence.
function fateOf(node) {
  const { passes } = variant();
  if (node.dispatches.length) {
    const others = node.dispatches.length - 1;
    return ["runs in ", dispatchLink(node.dispatches[0]), others > 0 && ` and ${others} more`];
  }
  if (!node.is_needed) return "was left out at import, since no output needs it";
  if (node.last_pass === null && node.members.length) return "gave way at import to the nodes within it";
  if (node.last_pass === null)
    return "was folded away at import: its result is known without running it, or is never used";
  const remover = passes[node.last_pass + 1];
  if (remover) return ["was removed by ", nodeLink(remover.changeOf(node.title), remover, remover.name)];
  const kept = passes
    .at(-1)
    .nodes()
    .find((each) => each.origin.includes(node.title));
  return ["needs no dispatch of its own: see ", nodeLink(kept, passes.at(-1))];
}
