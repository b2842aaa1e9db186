// Long lists, of which only the part in view is built; and choosing from one by mouse or keyboard.

const BAND_PIXELS = 1000; // the height of the items that are built together
const PAGE = 20;
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, Home: -Infinity, End: Infinity };

// `height` is a guess at an item's, in pixels, for the bands that are not yet built.
class Bands {
  constructor(items, build, { height = 20, tag = "div" } = {}) {
    this.size = Math.ceil(BAND_PIXELS / height);
    this.elements = Array.from({ length: Math.ceil(items.length / this.size) }, (_, number) => {
      const own = items.slice(number * this.size, (number + 1) * this.size);
      const band = html(tag, { class: "unbuilt", style: `--height: ${own.length * height}px` });
      band.build = remembering(() => {
        band.classList.remove("unbuilt");
        band.append(...own.map((item) => build(item)));
      });
      return band;
    });
    this.elements[0]?.build();
  }

  elementAt(at) {
    const band = this.elements[Math.floor(at / this.size)];
    band.build();
    return band.children[at % this.size];
  }
}

function buildBandsInView() {
  const isNear = ({ top, bottom }) => top < 2 * innerHeight && bottom > -innerHeight;
  const near = [...document.querySelectorAll(".unbuilt")].filter((band) => isNear(band.getBoundingClientRect()));
  for (const band of near) band.build();
}

// The whole list is one stop for Tab. Arrows choose within it, and Enter goes on to the details.
class Chooser {
  #items = [];
  #elementOf;
  #chosen = null;
  #stop = null;

  // `changesFor` gives the place at which an item is chosen.
  constructor(container, changesFor, steps = STEPS) {
    this.changesFor = changesFor;
    container.addEventListener("click", (event) => {
      const element = event.target.closest(".choice");
      if (element) place.go(changesFor(element.item), false);
    });
    container.addEventListener("keydown", (event) => {
      if (!event.target.matches(".choice") || isModified(event)) return;
      if (event.key === "Enter") this.#open(event.target.item);
      else if (event.key in steps) this.step(steps[event.key]);
      else return;
      event.preventDefault();
    });
  }

  // Each element must have come from `choice`.
  offer(items, elementOf) {
    [this.#items, this.#elementOf] = [items, elementOf];
  }

  mark(item, reveals) {
    this.#stop?.classList.remove("chosen");
    this.#stop?.removeAttribute("aria-selected");
    this.#stop?.setAttribute("tabindex", -1);
    this.#chosen = this.#items.includes(item) ? item : null;
    this.#stop = this.#items.length ? this.#elementOf(this.#chosen ?? this.#items[0]) : null;
    this.#stop?.setAttribute("tabindex", 0);
    if (!this.#chosen) return;
    this.#stop.classList.add("chosen");
    this.#stop.setAttribute("aria-selected", true);
    if (reveals) reveal(this.#stop);
  }

  step(steps) {
    const at = this.#items.indexOf(this.#chosen) + steps;
    const item = this.#items[Math.min(Math.max(at, 0), this.#items.length - 1)];
    if (item) place.amend(this.changesFor(item));
    this.focus();
  }

  focus() {
    this.#stop?.focus({ preventScroll: true });
  }

  #open(item) {
    place.go(this.changesFor(item), false);
    byId("detail").focus();
  }
}

function choice(item, element) {
  element.classList.add("choice");
  element.setAttribute("tabindex", -1);
  if (element.tagName !== "TR") element.setAttribute("role", "option");
  return Object.assign(element, { item });
}

const isModified = (event) => event.altKey || event.ctrlKey || event.metaKey;

// Twice, because the bands that come into view may be taller than was guessed.
function reveal(element) {
  element.scrollIntoView({ block: "nearest", inline: "nearest" });
  buildBandsInView();
  element.scrollIntoView({ block: "nearest", inline: "nearest" });
}
