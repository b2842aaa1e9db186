// The Memory tab: the peak of the activations, and their chart.

const SIDEWAYS_STEPS = { ...STEPS, ArrowRight: 1, ArrowLeft: -1 };
const LEGEND =
  "Dispatches run from left to right, and the chosen one is dashed. The line is the bytes alive. " +
  "Tensors that are alive at its peak ▼ are orange, and those that are found green.";

class MemoryView {
  kind = "tensor";
  #peak = html("div", { class: "peak" });

  constructor({ plan: { peak }, tensors, alive }) {
    const isAtPeak = ({ lifetime: [first, last] }) => first <= peak.dispatch && peak.dispatch <= last;
    this.tensors = tensors.filter((tensor) => tensor.role === "arena").sort((a, b) => a.lifetime[0] - b.lifetime[0]);
    this.atPeak = this.tensors.filter(isAtPeak).sort((a, b) => b.bytes - a.bytes);
    this.chart = new MemoryChart(this.tensors, alive, peak.dispatch, new Set(this.atPeak));
    this.chooser = new Chooser(this.chart.plot, (tensor) => chosen("tensor", tensor), SIDEWAYS_STEPS);
    this.element = html("div", { class: "memory" }, this.#peak, this.chart.element, faint(LEGEND));
  }

  #describePeak({ plan: { peak, memory_bytes: memory }, dispatches, sizes }) {
    const taken = `Activations take ${bytesText(memory.activations)}${sizes ? " at the largest sizes" : ""}. `;
    const most = [`The peak is ${bytesText(peak.bytes)} alive at once, in `, dispatchLine(dispatches[peak.dispatch])];
    this.#peak.replaceChildren(html("p", {}, taken, most), section("Alive at the peak", this.atPeak, tensorLine));
  }

  // In a search, the arrows pass over the other boxes.
  #search = remembering((text) => {
    const [tensors, { boxes, summit }] = [found("tensor", this.tensors), this.chart];
    this.chart.markFound(text ? tensors : []);
    this.chooser.offer(tensors, (tensor) => boxes.get(tensor));
    this.#describePeak(variant());
    (text ? boxes.get(tensors[0]) : summit)?.scrollIntoView({ block: "nearest", inline: "center" });
    return tensors.length;
  });

  update(reveals) {
    const count = this.#search(query());
    this.chart.markDispatch(selection("dispatch"), reveals && place.text("shown") === "dispatch");
    this.chooser.mark(selection("tensor"), reveals && place.text("shown") === "tensor");
    return { count, noun: "activation" };
  }
}

function memoryView(shown) {
  if (shown.plan.peak) return new MemoryView(shown);
  const element = html("p", { class: "memory" }, "This plan keeps no tensor in the arena or in images.");
  return { kind: "tensor", element, chooser: new Chooser(element), update: () => ({ count: 0, noun: "activation" }) };
}
