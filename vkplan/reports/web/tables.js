// The Dispatches and Tensors tabs.

const NAME_WIDTH = 14; // at least, in rem as are the other widths
const fixed =
  (digits, unit = "") =>
  (value) =>
    value.toFixed(digits) + unit;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

// A column has a title and a `value` to sort by, and may have a `text` to show instead. One with a `format` holds
// numbers. One without a `width` holds names, which wrap: any part of a name may be what tells it from the next.
class TableView {
  #table = html("table", { role: "grid" });

  constructor(kind, columns, items, caption) {
    this.kind = kind;
    this.items = items;
    this.columns = columns.filter((column) => items.some((item) => isGiven(column.value(item))));
    this.chooser = new Chooser(this.#table, (item) => chosen(kind, item));
    this.head = html(
      "thead",
      {},
      html(
        "tr",
        {},
        this.columns.map((column) => this.#heading(column)),
      ),
    );
    this.#table.style.minWidth = `${this.columns.reduce((sum, column) => sum + (column.width ?? NAME_WIDTH), 0)}rem`;
    this.#table.append(this.head);
    this.element = html("div", { class: "table" }, caption && html("p", { class: "faint" }, caption), this.#table);
  }

  // The place holds a column's title, after a minus sign if its greatest comes first.
  #heading({ title, format, width }) {
    const [key, first, second] = [`${this.kind}.sort`, ...(format ? [`-${title}`, title] : [title, `-${title}`])];
    const click = () => place.go({ [key]: place.text(key) === first ? second : first }, false);
    return html(
      "th",
      { class: format && "number", style: width && `width: ${width}rem` },
      html("button", { click }, title),
    );
  }

  #row(item) {
    const cell = ({ value, format, width, text = (each) => (format ?? String)(value(each)) }) => {
      const shown = isGiven(value(item)) && text(item);
      return html("td", { class: format ? "number" : !width && "name", title: width && !format && shown }, shown);
    };
    return choice(item, html("tr", {}, this.columns.map(cell)));
  }

  #sorted = remembering((order) => {
    const sign = order.startsWith("-") ? -1 : 1;
    const column = this.columns.find(({ title }) => title === order.replace(/^-/, ""));
    for (const [at, heading] of [...this.head.rows[0].cells].entries()) {
      heading.ariaSort = this.columns[at] !== column ? null : sign > 0 ? "ascending" : "descending";
    }
    if (!column) return this.items;
    const compare = column.format ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const keyed = this.items.map((item) => [column.value(item), item]);
    return keyed.sort(([a], [b]) => isGiven(b) - isGiven(a) || sign * compare(a, b)).map(([, item]) => item);
  });

  #fill = remembering((sorted, _query) => {
    const items = found(this.kind, sorted);
    const bands = new Bands(items, (item) => this.#row(item), { height: 29, tag: "tbody" });
    for (const body of [...this.#table.tBodies]) body.remove();
    this.#table.append(...bands.elements);
    this.element.scrollTop = 0;
    this.chooser.offer(items, (item) => bands.elementAt(items.indexOf(item)));
    return items.length;
  });

  update(reveals) {
    const count = this.#fill(this.#sorted(place.text(`${this.kind}.sort`)), query());
    this.chooser.mark(selection(this.kind), reveals);
    return { count, noun: this.kind };
  }
}

function dispatchesView({ dispatches, profile, sizes }) {
  const timed =
    (key, factor = 1) =>
    (dispatch) =>
      dispatch.timing?.[key] ? dispatch.timing[key] * factor : null;
  const columns = [
    { title: "#", value: (d) => d.index, format: String, width: 3.6 },
    { title: "ONNX nodes", value: (d) => d.nodes[0] ?? d.writes[0]?.name, text: workText },
    { title: "Kernel", value: (d) => d.kernel, width: 6.5 },
    { title: "µs", value: timed("ms", 1e3), format: fixed(1), width: 5 },
    { title: "Share", value: timed("share", 100), format: fixed(1, "%"), width: 4.8 },
    { title: "FLOP", value: (d) => (d.timing ?? d).flops, format: compact, width: 4.6 },
    { title: "TFLOP/s", value: timed("tflops"), format: fixed(3), width: 5.8 },
    { title: "GB/s", value: timed("gb_per_s"), format: fixed(1), width: 4.6 },
    { title: "Est. registers", value: (d) => d.estimated_registers, format: String, width: 8.4 },
    { title: "Registers", value: (d) => d.timing?.registers, format: String, width: 6.6 },
    { title: "Spills", value: (d) => d.timing?.spills, format: String, width: 4.6 },
    { title: "Algorithm", value: (d) => d.algorithm, width: 8 },
    { title: "Schedule", value: (d) => !profile && d.schedule, width: 16 },
  ];
  const caption = sizes && (profile ? `Work and time at ${sizes}.` : `Work at the largest sizes: ${sizes}.`);
  return new TableView("dispatch", columns, dispatches, caption);
}

function tensorsView({ tensors, sizes }) {
  const columns = [
    { title: "Name", value: (t) => t.name },
    { title: "Shape", value: (t) => shapeText(t.shape), width: 8.5 },
    { title: "Size", value: (t) => t.bytes, format: bytesText, width: 6 },
    { title: "Role", value: (t) => t.role, width: 5 },
    { title: "Format", value: (t) => t.format, width: 5.5 },
    { title: "Storage", value: (t) => t.storage, width: 5.8 },
    { title: "Elempack", value: (t) => t.elempack, format: String, width: 6.8 },
  ];
  return new TableView("tensor", columns, tensors, sizes && "Each tensor has room for its largest size.");
}
