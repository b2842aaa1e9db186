// IR as text, with what differs from other IR marked.

const wordsOf = (line) => line.match(/[\p{L}\p{N}_]+|./gsu) ?? [];

// How many words two lines share at their start, and then at their end.
function sharedEnds(words, others) {
  const most = Math.min(words.length, others.length);
  let [start, end] = [0, 0];
  while (start < most && words[start] === others[start]) start++;
  while (start + end < most && words.at(-1 - end) === others.at(-1 - end)) end++;
  return [start, end];
}

// The line, with the part marked that the nearest of the others lacks, unless that is all of it.
function markedLine(line, others) {
  const words = wordsOf(line);
  const nearer = (a, b) => (b[0] + b[1] > a[0] + a[1] ? b : a);
  const [start, end] = others.map((other) => sharedEnds(words, other)).reduce(nearer, [0, 0]);
  if (!words.slice(0, start).join("").trim() && !end) return line;
  const part = (from, to) => words.slice(from, to).join("");
  return [part(0, start), html("mark", {}, part(start, words.length - end)), part(words.length - end)];
}

// `kind` is the class of the lines that none of the other texts has.
function differing(text, otherTexts, kind) {
  const [own, others] = [text.split("\n"), new Set(otherTexts.flatMap((other) => other.split("\n")))];
  const unmatched = [...others].filter((line) => !own.includes(line)).map(wordsOf);
  const shown = (line) =>
    others.has(line) ? html("span", {}, line, "\n") : html("span", { class: kind }, markedLine(line, unmatched), "\n");
  return html("pre", { class: "ir" }, own.map(shown));
}
