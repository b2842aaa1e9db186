// What is said of the plan as a whole, and of a search.

const KEYS = {
  "/": "search",
  "↑ ↓": "choose a row or a box",
  Enter: "go to its details",
  Esc: "come back",
  "n p": "the next and previous change, in Passes",
};

// The fields of the place that mean nothing in another variant.
const OF_A_VARIANT = { shown: null, dispatch: null, tensor: null, node: null, onnx: null };

function summaryOf({ plan }) {
  const memory = plan.memory_bytes;
  return separated(
    [
      `${plan.precision} for ${plan.target}`,
      counted(plan.dispatch_count, "dispatch"),
      `${bytesText(memory.weights)} of weights`,
      `${bytesText(memory.activations)} of activations`,
      memory.state > 0 && `${bytesText(memory.state)} of state`,
      `up to ${bytesText(memory.total)} in all`,
      link("the plan", { shown: null }),
    ],
    " · ",
  );
}

function variantLine(number) {
  const { plan, profile } = data.variants[number];
  const about = [counted(plan.dispatch_count, "dispatch"), bytesText(plan.memory_bytes.total), profile && "timed here"];
  const name =
    number === variantNumber()
      ? html("strong", {}, plan.target)
      : link(plan.target, { ...OF_A_VARIANT, variant: number });
  return [name, faint(" ", separated(about, ", "))];
}

function planDetails() {
  const { plan, profile, tensors, sizes } = variant();
  const portLine = (role) => (port) => {
    const tensor = tensors.find((each) => each.role === role && each.name === port.name);
    return [tensor ? tensorLink(tensor) : port.name, faint(` ${port.dtype}${shapeText(port.shape)}`)];
  };
  const rangeLine = ({ name, low, high, multiple }) =>
    `${name}: ${low} to ${high}${multiple > 1 ? `, by ${multiple}` : ""}`;
  const times = Object.entries(profile ? { device_ms: profile.device_ms, ...profile.host } : {});
  const timeLine = ([name, ms]) => `${name.slice(0, -3).replace("_", " ")}: ${ms.toFixed(3)} ms`;
  const parts = Object.entries(plan.memory_bytes).filter(([, bytes]) => bytes);
  return [
    heading("The plan"),
    facts({
      needs: plan.features.join(", ") || "only Vulkan 1.1",
      sample: data.sample && `${bytesText(data.sample.bytes)}, which checks each new driver`,
    }),
    variants.length > 1 &&
      section("Variants, in the order that a device tries them", [...variants.keys()], variantLine),
    section("Inputs", plan.inputs, portLine("input")),
    section("Outputs", plan.outputs, portLine("output")),
    section("State", plan.state, stateLine),
    section("Ranges", plan.symbols, rangeLine),
    section("Derived sizes", Object.entries(plan.derived), ([name, formula]) => `${name} = ${formula}`),
    section(`Time${sizes ? ` at ${sizes}` : ""}`, times, timeLine),
    section("A load takes up to", parts, ([part, bytes]) => `${part}: ${bytesText(bytes)}`),
    section("Keys", [facts(KEYS)]),
  ];
}

// How much of the view matches, and what became of the ONNX nodes that it could not show.
function searchNotice(count, noun) {
  if (!query()) return [];
  const { onnx, passes } = variant();
  const told = unique([
    ...exactMatches("onnx", onnx),
    ...found(
      "onnx",
      onnx.filter((node) => !node.dispatches.length),
    ),
  ]);
  const fateLine = (node) => html("div", {}, onnxLine(node), " ", fateOf(node), ".");
  const verdict = count ? `${counted(count, noun)} found.` : `No ${noun} matches “${query()}”.`;
  const advice = !count && !passes.length && " If a pass removed it, a page made from the model says which.";
  return [html("div", {}, verdict, advice), ...new Bands(told, fateLine).elements];
}
