// Renders a line chart block.
import { el } from "./dom.js";

const [WIDTH, HEIGHT, LEFT_MARGIN, MARGIN] = [500, 116, 34, 18];

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function renderChart({ title, chart }) {
  const [{ name, data }] = chart.series, values = data.map(point => point.value);
  const high = Math.ceil(Math.max(...values) / 10) * 10, low = Math.min(Math.floor(Math.min(...values) / 10) * 10, high - 10);
  const x = index => LEFT_MARGIN + (index * (WIDTH - LEFT_MARGIN - MARGIN)) / (data.length - 1);
  const y = value => 8 + ((high - value) * (HEIGHT - 8 - MARGIN)) / (high - low);
  const labelInterval = Math.ceil(data.length / 7);
  return el("figure", {}, el("figcaption", {}, title, " ", el("small", {}, name)),
    createSvgElement("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      ...[low, (low + high) / 2, high].flatMap(value => [
        createSvgElement("line", { x1: LEFT_MARGIN, x2: WIDTH - MARGIN, y1: y(value), y2: y(value) }),
        createSvgElement("text", { x: LEFT_MARGIN - 8, y: y(value) + 3, "text-anchor": "end" }, value)]),
      createSvgElement("polyline", { points: values.map((value, index) => `${x(index)},${y(value)}`).join(" ") }),
      ...data.map(({ label, value }, index) => createSvgElement("circle", { cx: x(index), cy: y(value), r: 3 }, createSvgElement("title", {}, `${label}: ${value}`))),
      ...data.map(({ label }, index) => createSvgElement("text", { x: x(index), y: HEIGHT - 2, "text-anchor": "middle" }, (data.length - 1 - index) % labelInterval ? "" : label))));
}
