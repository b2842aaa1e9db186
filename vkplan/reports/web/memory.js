// The Memory tab. Each activation is a box, as wide as its life and as tall as its bytes.

const THINNEST = 1 / 150; // of the chart's height, so that a small tensor can be seen and clicked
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

class MemoryView {
  kind = "tensor";
  #boxes = new Map();
  #tip = svg("title", {});
  #plot = svg("svg", { preserveAspectRatio: "none", role: "listbox", "aria-label": "Activations" }, this.#tip);
  #cursor = svg("rect", { class: "cursor", height: 1 });
  #peak = html("div", { class: "peak" }, "This plan keeps no tensor in the arena or in images.");
  element = html("div", { class: "memory" }, this.#peak);
  chooser = new Chooser(this.#plot, (tensor) => chosen("tensor", tensor), { ...STEPS, ArrowRight: 1, ArrowLeft: -1 });

  constructor({ plan: { peak }, tensors, alive }) {
    this.tensors = tensors
      .filter((tensor) => peak && tensor.role === "arena")
      .sort((a, b) => a.lifetime[0] - b.lifetime[0]);
    this.atPeak = new Set(
      this.tensors.filter(({ lifetime: [first, last] }) => first <= peak.dispatch && peak.dispatch <= last),
    );
    if (peak) this.element.append(this.#chart(alive, peak.dispatch));
    this.#plot.addEventListener("pointerover", ({ target }) => (this.#tip.textContent = target.ariaLabel));
  }

  // Across, the unit is a dispatch. Down, it is the chart's height.
  #chart(alive, peak) {
    const { startOf, total } = stacked(this.tensors);
    const [steps, ceiling] = [alive.length, Math.max(total, alive[peak])];
    const y = (bytes) => 1 - bytes / ceiling;
    for (const tensor of this.tensors) {
      const [[first, last], height] = [tensor.lifetime, Math.max(tensor.bytes / ceiling, THINNEST)];
      const frame = { x: first, y: y(startOf(tensor)) - height, width: last + 1 - first, height };
      const [kind, label] = [
        this.atPeak.has(tensor) ? "tensor at-peak" : "tensor",
        `${tensor.name}: ${bytesText(tensor.bytes)}`,
      ];
      this.#boxes.set(tensor, choice(tensor, svg("rect", { class: kind, ...frame, "aria-label": label })));
    }
    const rules = svg("path", { class: "rule", d: QUARTERS.map((part) => `M0 ${part}H${steps}`).join("") });
    const line = svg("path", {
      class: "alive",
      d: `M0 1${alive.map((bytes, step) => `V${y(bytes)}H${step + 1}`).join("")}`,
    });
    filled(this.#plot, { viewBox: `0 0 ${steps} 1` }, [rules, this.#cursor, [...this.#boxes.values()], line]);

    const label = (kind, text, side, part) => html("span", { class: kind, style: `${side}: ${100 * part}%` }, text);
    const ticks = unique(QUARTERS.map((part) => Math.round(part * (steps - 1))));
    const labels = [
      QUARTERS.map((part) => label("bytes", bytesText(part * ceiling), "bottom", part)),
      ticks.map((step) => label("step", step, "left", (step + 0.5) / steps)),
      label("summit", "▼", "left", (peak + 0.5) / steps),
    ];
    const legend = "Dispatches run from left to right. The line is the bytes alive, and ▼ marks its peak.";
    return html(
      "figure",
      {},
      html("div", { class: "chart" }, this.#plot, labels),
      html("figcaption", {}, faint(legend)),
    );
  }

  #describePeak({ plan, dispatches, sizes }) {
    const taken = `Activations take ${bytesText(plan.memory_bytes.activations)}${sizes ? " at the largest sizes" : ""}.`;
    this.#peak.replaceChildren(
      html(
        "p",
        {},
        `${taken} The peak is ${bytesText(plan.peak.bytes)} alive at once, in `,
        dispatchLine(dispatches[plan.peak.dispatch]),
      ),
      section(
        "Alive at the peak",
        [...this.atPeak].sort((a, b) => b.bytes - a.bytes),
        tensorLine,
      ),
    );
  }

  // In a search, the arrows pass over the other boxes.
  #offer = remembering((text) => {
    const tensors = found("tensor", this.tensors);
    const isFound = new Set(text ? tensors : []);
    for (const [tensor, box] of this.#boxes) box.classList.toggle("found", isFound.has(tensor));
    this.chooser.offer(tensors, (tensor) => this.#boxes.get(tensor));
    if (this.atPeak.size) this.#describePeak(variant());
    return tensors.length;
  });

  update(reveals) {
    const [count, dispatch] = [this.#offer(query()), selection("dispatch")];
    filled(this.#cursor, { x: dispatch?.index ?? 0, width: dispatch ? 1 : 0 }, []);
    this.chooser.mark(selection("tensor"), reveals);
    return { count, noun: "activation" };
  }
}
