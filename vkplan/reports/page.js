// The tabs, and the tables of dispatches and tensors.

const fixed = (digits, unit = "") => (value) => value.toFixed(digits) + unit;

function showDispatch(data, dispatch) {
  const timing = data.profile?.dispatches[dispatch.index];
  showDetail(
    `Dispatch ${dispatch.index}: ${dispatch.kernel}`,
    facts({
      algorithm: dispatch.algorithm,
      schedule: dispatch.schedule,
      why: dispatch.reason,
      "runs if": dispatch.when,
      workgroups: shapeText(dispatch.grid),
      constants: dispatch.constants.join(", "),
      work: `${dispatch.flops.toLocaleString("en")} FLOP, ${bytesText(dispatch.bytes)}`,
      time: timing ? `${(timing.ms * 1e3).toFixed(1)} µs` : null,
      registers: timing?.registers?.toString() ?? null,
      spills: timing?.spills?.toString() ?? null,
    }),
    section("ONNX nodes", dispatch.nodes.map((name) => html("div", {}, name))),
    section("GLSL", [html("pre", {}, data.shaders[dispatch.shader])]),
  );
}

function showTensor(data, tensor) {
  const dispatches = [...new Set(tensor.lifetime)].map((index) => data.plan.dispatches[index]).filter(Boolean);
  showDetail(
    tensor.name,
    facts({
      type: tensor.dtype + shapeText(tensor.shape),
      role: tensor.role,
      "held as": `${tensor.format} in ${tensor.storage === "image" ? "an" : "a"} ${tensor.storage}`,
      elempack: `${tensor.elempack}, along axis ${tensor.inner_axis}`,
      why: tensor.reason,
      size: bytesText(tensor.bytes),
      place: tensor.offset === null ? null : `block ${tensor.block}, offset ${tensor.offset}`,
    }),
    section("First and last use", dispatches.map((d) => link(`${d.index}: ${d.kernel}`, () => showDispatch(data, d)))),
  );
}

function dispatchesView(data, view) {
  const timed = (key, factor) => (dispatch) => {
    const value = data.profile.dispatches[dispatch.index][key];
    return value ? value * factor : null;
  };
  const reported = (title, key, width) => {
    const value = (dispatch) => data.profile.dispatches[dispatch.index][key];
    return data.profile?.dispatches.some((each) => each[key] !== null) ? [{ title, value, format: String, width }] : [];
  };
  const timings = [
    { title: "µs", value: timed("ms", 1e3), format: fixed(1), width: 5.5 },
    { title: "Share", value: timed("share", 100), format: fixed(1, "%"), width: 4.5 },
    { title: "TFLOP/s", value: timed("tflops", 1), format: fixed(3), width: 5.5 },
    { title: "GB/s", value: timed("gb_per_s", 1), format: fixed(1), width: 4.5 },
    ...reported("Registers", "registers", 6.2),
    ...reported("Spills", "spills", 4.5),
  ];
  const columns = [
    { title: "#", value: (d) => d.index, format: String, width: 3.8 },
    { title: "Kernel", value: (d) => d.kernel, width: 6.5 },
    { title: "Algorithm", value: (d) => d.algorithm, width: 8.5 },
    ...(data.profile ? timings : [{ title: "Schedule", value: (d) => d.schedule }]),
    { title: "ONNX nodes", value: (d) => d.nodes.join(", ") },
  ];
  const shown = data.plan.dispatches.filter((d) => matches(d.kernel, d.algorithm, d.nodes));
  view.replaceChildren(table(columns, shown, (dispatch) => showDispatch(data, dispatch)));
}

function tensorsView(data, view) {
  const columns = [
    { title: "Name", value: (t) => t.name },
    { title: "Shape", value: (t) => shapeText(t.shape), width: 11 },
    { title: "Role", value: (t) => t.role, width: 5.5 },
    { title: "Format", value: (t) => t.format, width: 5.5 },
    { title: "Storage", value: (t) => t.storage, width: 5.5 },
    { title: "Elempack", value: (t) => t.elempack, format: String, width: 6.2 },
    { title: "Size", value: (t) => t.bytes, format: bytesText, width: 6.2 },
  ];
  const shown = data.plan.tensors.filter((t) => matches(t.name, t.role, t.storage, t.format));
  view.replaceChildren(table(columns, shown, (tensor) => showTensor(data, tensor)));
}

function showPlan({ plan, profile }) {
  const ports = (list) => list.map((port) => html("div", {}, `${port.name}: ${port.dtype}${shapeText(port.shape)}`));
  const range = (s) => html("div", {}, `${s.name}: ${s.low} to ${s.high}${s.multiple > 1 ? `, by ${s.multiple}` : ""}`);
  const times = Object.entries(profile ? { device_ms: profile.device_ms, ...profile.host } : {});
  showDetail(
    "The plan",
    html("p", { class: "faint" }, "Choose a row or a box to see it here."),
    section("Inputs", ports(plan.inputs)),
    section("Outputs", ports(plan.outputs)),
    section("Ranges", plan.symbols.map(range)),
    section("Derived sizes", Object.entries(plan.derived).map(([name, formula]) => html("div", {}, `${name} = ${formula}`))),
    section("Time", times.map(([name, ms]) => html("div", {}, `${name.slice(0, -3).replace("_", " ")}: ${ms.toFixed(3)} ms`))),
  );
}

function start(data) {
  const { plan } = data;
  const views = { Passes: passesView, Dispatches: dispatchesView, Tensors: tensorsView, Memory: memoryView };
  if (!data.passes.length) delete views.Passes;
  const state = {};
  const draw = () => {
    showPlan(data);
    state.view(data, document.getElementById("view"), state);
  };
  const tabs = Object.entries(views).map(([name, view]) => {
    const click = (event) => {
      choose(event.currentTarget);
      state.view = view;
      draw();
    };
    return html("button", { click }, name);
  });
  document.title = document.getElementById("title").textContent = data.title;
  document.getElementById("summary").textContent = [
    `${plan.precision} for ${plan.target}`,
    `${plan.dispatch_count} dispatch${plan.dispatch_count === 1 ? "" : "es"}`,
    `${bytesText(plan.memory_bytes.weights)} of weights`,
    `${bytesText(plan.memory_bytes.activations)} of activations`,
    `up to ${bytesText(plan.memory_bytes.total)} in all`,
  ].join(" · ");
  document.getElementById("tabs").append(...tabs);
  document.getElementById("search").addEventListener("input", () => {
    clearTimeout(state.typing);
    state.typing = setTimeout(draw, 200);
  });
  tabs[0].click();
}

start(JSON.parse(document.getElementById("data").textContent));
