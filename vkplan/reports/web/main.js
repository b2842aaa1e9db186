// Drawing the page from the place, and the keys that work anywhere.

const TABS = new Map([
  ...(data.variants[0].history ? [["Passes", (shown) => new PassesView(shown)]] : []),
  ["Dispatches", dispatchesView],
  ["Tensors", tensorsView],
  ["Memory", memoryView],
]);
const tabName = () => (TABS.has(place.text("tab")) ? place.text("tab") : [...TABS.keys()][0]);

// A view lasts as long as its variant is shown, and so keeps its own scroll position.
const viewsOf = remembering(
  (shown) => new Map([...TABS].map(([name, make]) => [name, remembering(() => make(shown))])),
);
const viewOf = (name) => viewsOf(variant()).get(name)();
const currentView = () => viewOf(tabName());
const scrollPositions = new WeakMap();

const attach = remembering(({ element }) => {
  byId("view").replaceChildren(element);
  const panes = [element, ...element.querySelectorAll(".canvas, .chart, .lists > *")];
  for (const pane of panes) pane.scrollTo(...(scrollPositions.get(pane) ?? [0, 0]));
});

const drawHeader = remembering((shown, tab) => {
  byId("summary").replaceChildren(...summaryOf(shown));
  byId("variants").selectedIndex = variantNumber();
  for (const button of byId("tabs").children) button.ariaCurrent = button.textContent === tab ? "page" : null;
});

// The other arguments are those that links depend on.
const drawDetails = remembering((kind, item, ..._others) => {
  byId("detail").replaceChildren(html("div", {}, item ? DETAILS.get(kind)(item) : planDetails()));
  byId("detail").scrollTop = 0;
});

const drawNotice = remembering((count, noun, ..._others) =>
  byId("notice").replaceChildren(...searchNotice(count, noun)),
);

function draw(reveals) {
  const [shown, view, kind, focused] = [variant(), currentView(), place.text("shown"), document.activeElement];
  if (byId("search").value !== place.text("q")) byId("search").value = place.text("q");
  drawHeader(shown, tabName());
  attach(view);
  const { count, noun } = view.update(reveals);
  drawNotice(count, noun, shown, query());
  if (reveals && query()) view.update(true); // in the room that the notice has left
  drawDetails(kind, DETAILS.has(kind) && selection(kind), shown, shown.pass, view, query());
  buildBandsInView();
  if (!focused.isConnected) view.chooser.focus();
}

// A tab shows its own selection again. If it has none, the details stay as they are.
function openTab(name) {
  const { kind } = viewOf(name);
  place.go({ tab: name, ...(selection(kind) ? { shown: kind } : {}) });
}

function pressed(event) {
  const [view, { key, target }] = [currentView(), event];
  const [isTyping, isInDetails] = [target === byId("search"), byId("detail").contains(target)];
  const usesArrows = isInDetails || target.matches("select, [type=range]");
  if (event.defaultPrevented || event.isComposing || isModified(event)) return;
  if (isTyping && (key === "Enter" || key === "ArrowDown")) view.chooser.step(-Infinity);
  else if (isTyping) return;
  else if (key === "/") byId("search").select();
  else if (key === "Escape") view.chooser.focus();
  else if ((key === "n" || key === "p") && view.stepChange) view.stepChange(key === "n" ? 1 : -1);
  else if ((key === "ArrowDown" || key === "ArrowUp") && !usesArrows) view.chooser.step(STEPS[key]);
  else return;
  event.preventDefault();
}

function scrolled({ target }) {
  scrollPositions.set(target, [target.scrollLeft, target.scrollTop]);
  buildBandsInView();
}

function start() {
  document.title = byId("title").textContent = data.title;
  byId("tabs").append(...[...TABS.keys()].map((name) => html("button", { click: () => openTab(name) }, name)));
  byId("variants").append(...data.variants.map(({ plan }) => html("option", {}, plan.target)));
  byId("variants").hidden = variants.length < 2;
  byId("variants").addEventListener("change", ({ target }) =>
    place.go({ ...OF_A_VARIANT, variant: target.selectedIndex }),
  );
  byId("search").addEventListener("input", ({ target }) => place.amend({ q: target.value }, !target.value));
  addEventListener("keydown", pressed);
  addEventListener("scroll", scrolled, { capture: true });
  addEventListener("resize", buildBandsInView);
  history.scrollRestoration = "manual";
  place.follow(draw);
}

start();
