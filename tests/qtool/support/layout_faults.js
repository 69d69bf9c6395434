// Looks over the documents in this page's frames, and puts what is wrong with them in place of the page.

// Text that does not meet this is too faint by WCAG's level AA.
const LEAST_CONTRAST = 4.5;
// The boxes of letters are a little larger than their ink.
const SLACK = 1.5;

function luminance(colour) {
  const linear = (byte) => (byte <= 10 ? byte / 3294 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = colour.match(/[\d.]+/g).map(Number).map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function background(element) {
  const backdrop = element.ownerDocument.querySelector(".backdrop");
  if (backdrop) return getComputedStyle(backdrop).fill;
  for (; element; element = element.parentElement) {
    const colour = getComputedStyle(element).backgroundColor;
    if (colour !== "rgba(0, 0, 0, 0)") return colour;
  }
  return "rgb(255, 255, 255)";
}

function contrast(element) {
  const style = getComputedStyle(element);
  const both = [element.closest("svg") ? style.fill : style.color, background(element)].map(luminance);
  return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
}

// A box for each line of each text.
function lines(page) {
  const found = [];
  const walker = page.createTreeWalker(page.documentElement, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const range = page.createRange();
    range.selectNodeContents(node);
    const boxes = node.data.trim() ? [...range.getClientRects()] : [];
    found.push(...boxes.map((box) => ({ text: node.data.trim(), element: node.parentElement, box })));
  }
  return found;
}

function overlap(a, b) {
  const width = Math.min(a.right, b.right) - Math.max(a.left, b.left);
  return width > SLACK && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > SLACK;
}

function isWithin(inner, outer) {
  return [inner.left - outer.left, outer.right - inner.right, inner.top - outer.top, outer.bottom - inner.bottom].every(
    (room) => room > -SLACK,
  );
}

function faultsOf(page) {
  const faults = [];
  page.querySelectorAll("details").forEach((details) => (details.open = true));
  if (page.querySelector("parsererror")) faults.push("it is not XML");
  if (page.documentElement.scrollWidth > page.defaultView.innerWidth) faults.push("it is wider than the screen");
  for (const chart of page.querySelectorAll("svg")) {
    if (chart.querySelectorAll("rect:not(.track, .backdrop)").length === 1) faults.push("a chart has one bar");
  }
  const all = lines(page);
  const bars = [...page.querySelectorAll("rect:not(.backdrop)")].map((bar) => ({ text: "a bar", box: bar.getBoundingClientRect() }));
  if (all.length === 0) faults.push("it has no text");
  all.forEach(({ text, element, box }, index) => {
    const frame = element.closest("svg, .tile");
    if (frame && !isWithin(box, frame.getBoundingClientRect())) faults.push(`${text} is cut off`);
    if (contrast(element) < LEAST_CONTRAST) faults.push(`${text} is faint`);
    const other = all.slice(index + 1).concat(bars).find((later) => overlap(box, later.box));
    if (other) faults.push(`${text} overlaps ${other.text}`);
  });
  return faults;
}

window.onload = () => {
  const inFrame = (frame) => faultsOf(frame.contentDocument).map((fault) => `${frame.getAttribute("src")} at ${frame.width}: ${fault}`);
  const output = document.createElement("output");
  const scheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  output.textContent = [`${scheme}:`, ...[...document.querySelectorAll("iframe")].flatMap(inFrame)].join("\n");
  document.body.replaceChildren(output);
};
