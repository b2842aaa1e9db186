// The chart of activations. Each is a box, as wide as its life and as tall as its bytes.

const THINNEST = 1 / 150; // of the chart's height, so that a small tensor can be seen and clicked
const DISPATCH_PIXELS = 2; // at least; a longer plan scrolls
const MOST_BETWEEN_TICKS = 100; // dispatches
const QUARTERS = [0, 0.25, 0.5, 0.75, 1];

// Where each tensor starts, with the arena's blocks and the images laid end to end; and where the last ends.
function stacked(tensors) {
  // A plan of version 1 does not say which tensors share an image.
  const holderOf = (t) => (t.block !== null ? `block ${t.block}` : t.image !== null ? `image ${t.image}` : t);
  const [sizes, bases] = [new Map(), new Map()];
  for (const t of tensors) sizes.set(holderOf(t), Math.max(sizes.get(holderOf(t)) ?? 0, (t.offset ?? 0) + t.bytes));
  let total = 0;
  for (const [holder, size] of sizes) {
    bases.set(holder, total);
    total += size;
  }
  return { startOf: (tensor) => bases.get(holderOf(tensor)) + (tensor.offset ?? 0), total };
}

const axisLabel = (kind, text, side, part) => html("span", { class: kind, style: `${side}: ${100 * part}%` }, text);

// In the plot, the unit across is a dispatch, and down it is the whole height.
class MemoryChart {
  #tip = svg("title", {});
  #cursor = svg("rect", { class: "cursor", height: 1 });
  #found = svg("path", { class: "found" });
  #frames = new Map();
  plot = svg("svg", { preserveAspectRatio: "none", role: "listbox", "aria-label": "Activations" }, this.#tip);

  constructor(tensors, alive, peak, atPeak) {
    const { startOf, total } = stacked(tensors);
    const [steps, ceiling] = [alive.length, Math.max(total, alive[peak])];
    const y = (bytes) => 1 - bytes / ceiling;
    const box = (tensor) => {
      const [[first, last], height] = [tensor.lifetime, Math.max(tensor.bytes / ceiling, THINNEST)];
      const frame = { x: first, y: y(startOf(tensor)) - height, width: last + 1 - first, height };
      this.#frames.set(tensor, frame);
      const label = `${tensor.name}: ${bytesText(tensor.bytes)}`;
      const kind = atPeak.has(tensor) ? "tensor at-peak" : "tensor";
      return choice(tensor, svg("rect", { class: kind, "aria-label": label, ...frame }));
    };
    this.boxes = new Map(tensors.map((tensor) => [tensor, box(tensor)]));
    const rules = svg("path", { class: "rule", d: QUARTERS.map((part) => `M0 ${part}H${steps}`).join("") });
    const stairs = alive.map((bytes, step) => `V${y(bytes)}H${step + 1}`);
    const line = svg("path", { class: "alive", d: `M0 1${stairs.join("")}` });
    const layers = [rules, this.#cursor, [...this.boxes.values()], this.#found, line];
    filled(this.plot, { viewBox: `0 0 ${steps} 1` }, layers);
    this.plot.addEventListener("pointerover", ({ target }) => (this.#tip.textContent = target.ariaLabel));

    const between = Math.min(Math.ceil(steps / 8), MOST_BETWEEN_TICKS);
    const ticks = [...alive.keys()].filter((step) => step % between === 0);
    const across = ticks.map((step) => axisLabel("step", step, "left", (step + 0.5) / steps));
    const up = QUARTERS.map((part) => axisLabel("bytes", bytesText(part * ceiling), "bottom", part));
    this.summit = axisLabel("summit", "▼", "left", (peak + 0.5) / steps);
    const sheet = html(
      "div",
      { class: "plot", style: `min-width: ${DISPATCH_PIXELS * steps}px` },
      this.plot,
      across,
      this.summit,
    );
    this.element = html("div", { class: "chart" }, html("div", { class: "axis" }, up), sheet);
  }

  // As one shape over the boxes, since restyling thousands of them would hold up the typing.
  markFound(tensors) {
    const outline = ({ x, y, width, height }) => `M${x} ${y}h${width}v${height}H${x}Z`;
    this.#found.setAttribute("d", tensors.map((tensor) => outline(this.#frames.get(tensor))).join(""));
  }

  markDispatch(dispatch, reveals) {
    filled(this.#cursor, { x: dispatch?.index ?? 0, width: dispatch ? 1 : 0 }, []);
    if (dispatch && reveals) reveal(this.#cursor);
  }
}
