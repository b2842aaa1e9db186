"use strict";
// Building the page. Strings only ever become text nodes, so a name cannot become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child !== null && child !== false) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function choose(element) {
  element.parentNode.querySelector(`:scope > ${element.tagName}.chosen`)?.classList.remove("chosen");
  element.classList.add("chosen");
}

function showDetail(title, ...parts) {
  const detail = document.getElementById("detail");
  detail.replaceChildren(html("div", {}, html("h2", {}, title), ...parts));
  detail.scrollTop = 0;
}

function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value !== null && value !== "");
  return html("dl", {}, given.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

const link = (text, click) => html("button", { class: "link", click }, text);
const section = (title, items) => items.length > 0 && html("section", {}, html("h3", {}, title), items);
const query = () => document.getElementById("search").value.toLowerCase();
const matches = (...texts) => texts.flat().some((text) => text.toLowerCase().includes(query()));
const shapeText = (shape) => `[${shape.join(", ")}]`;
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function bytesText(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return power ? `${(count / 1024 ** power).toFixed(1)} ${["", "KiB", "MiB", "GiB"][power]}` : `${Math.round(count)} B`;
}

// A column is {title, value, format, width}; one with a format holds numbers. A click on its title sorts by it.
function table(columns, items, select) {
  const kind = (column) => (column.format ? "number" : "");
  const cell = (column, value) => html("td", { class: kind(column) }, value === null ? "" : (column.format ?? String)(value));
  const rows = items.map((item) => {
    const click = () => (choose(row), select(item));
    const keydown = (event) => event.key === "Enter" && click();
    const row = html("tr", { tabindex: 0, click, keydown }, columns.map((column) => cell(column, column.value(item))));
    return { item, row };
  });
  const body = html("tbody", {}, rows.map(({ row }) => row));
  const heading = (column) => {
    let direction = column.format ? 1 : -1;
    const click = () => {
      direction = -direction;
      const key = ({ item }) => column.value(item) ?? -Infinity;
      rows.sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
      for (const { row } of rows) body.append(row);
    };
    const width = column.width ? `width: ${column.width}rem` : "";
    return html("th", { class: kind(column), style: width }, html("button", { click }, column.title));
  };
  return html("table", {}, html("thead", {}, html("tr", {}, columns.map(heading))), body);
}
