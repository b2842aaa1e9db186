"use strict";
// Building the page. Strings only ever become text nodes, so a name cannot become markup.

const isGiven = (value) => value !== null && value !== undefined && value !== false && value !== "";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (isGiven(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (isGiven(child)) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const faint = (...children) => html("span", { class: "faint" }, children);
const separated = (items, between) => items.filter(isGiven).flatMap((item, at) => (at ? [between, item] : [item]));

// `values` may be too many to spread into Math.max.
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

// The function, but run again only when an argument differs from the last call's.
function remembering(work) {
  let last, result;
  return (...given) => {
    if (!last?.every((each, at) => each === given[at])) [last, result] = [given, work(...given)];
    return result;
  };
}

const shapeText = (shape) => `[${shape.join(", ")}]`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
const sizesText = (sizes) =>
  Object.entries(sizes)
    .map(([name, size]) => `${name} = ${size}`)
    .join(", ");

function bytesText(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return power ? `${(count / 1024 ** power).toFixed(1)} ${["", "KiB", "MiB", "GiB"][power]}` : `${Math.round(count)} B`;
}
