// The arena over time: each tensor is a rectangle, as wide as its life and as tall as its bytes.

const CHART = { width: 900, height: 520, left: 84, top: 12, bottom: 44, right: 20 };

function memoryView(data, view) {
  const tensors = data.plan.tensors.filter((tensor) => tensor.role === "arena" && tensor.offset !== null);
  if (!tensors.length) {
    view.replaceChildren(html("p", { class: "memory" }, "This plan keeps no tensor in the arena."));
    return;
  }
  const ends = new Map();
  for (const { block, offset, bytes } of tensors) ends.set(block, Math.max(ends.get(block) ?? 0, offset + bytes));
  const bases = new Map();
  let total = 0;
  for (const [block, end] of ends) {
    bases.set(block, total);
    total += end;
  }

  const steps = Math.max(data.plan.dispatches.length, largest(tensors.map((tensor) => tensor.lifetime[1] + 1)));
  const alive = Array(steps).fill(0);
  for (const { lifetime, bytes } of tensors) for (let step = lifetime[0]; step <= lifetime[1]; step++) alive[step] += bytes;
  const ceiling = Math.max(total, largest(alive));
  const x = (step) => CHART.left + (step / steps) * (CHART.width - CHART.left - CHART.right);
  const y = (bytes) => CHART.top + (1 - bytes / ceiling) * (CHART.height - CHART.top - CHART.bottom);

  const rectangles = tensors.map((tensor) => {
    const [start, [first, last]] = [bases.get(tensor.block) + tensor.offset, tensor.lifetime];
    const attributes = {
      class: `tensor ${query() && matches(tensor.name) ? "found" : ""}`,
      x: x(first),
      y: y(start + tensor.bytes),
      width: x(last + 1) - x(first),
      height: Math.max(y(start) - y(start + tensor.bytes), 1),
      click: (event) => (choose(event.currentTarget), showTensor(data, tensor)),
    };
    return svg("rect", attributes, svg("title", {}, `${tensor.name}: ${bytesText(tensor.bytes)}`));
  });
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor, class: "faint" }, text);
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${CHART.width} ${CHART.height}` },
    quarters.map((part) => svg("path", { class: "rule", d: `M${x(0)} ${y(part * ceiling)}H${x(steps)}` })),
    quarters.map((part) => label(bytesText(part * ceiling), x(0) - 8, y(part * ceiling) + 4, "end")),
    quarters.map((part) => Math.round(part * (steps - 1))).map((step) => label(step, x(step + 0.5), y(0) + 16, "middle")),
    label("dispatch", x(steps / 2), y(0) + 34, "middle"),
    rectangles,
    svg("path", { class: "alive", d: `M${x(0)} ${y(0)}${alive.map((b, step) => `V${y(b)}H${x(step + 1)}`).join("")}` }),
  );
  const caption = `The arena takes ${bytesText(data.plan.arena_bytes)}. The orange line is the bytes alive, at most ${bytesText(largest(alive))}.`;
  view.replaceChildren(html("div", { class: "memory" }, html("p", {}, caption), chart));
}
