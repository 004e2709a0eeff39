// Draws review.html from its data. Users' text only ever becomes text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const SCREENFUL = 24;
const COLOURS = { label: "#35d04a", right: "#38b6ff", error: "#ff5a4d", missed: "#ffc400", suspect: "#ff4de1" };
const hasMasks = data.images.some((image) => image.masks.length);
const hasShapes = data.images.some((image) => image.shapes.length);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function row(cells) {
  return element("tr", {}, ...cells.map((cell, i) => (cell instanceof Node ? cell : element(i ? "td" : "th", {}, cell))));
}

function heading(titles) {
  return row(titles.map((title) => element("th", {}, title)));
}

function key(text, colour) {
  const node = element("span", { className: "key" }, text);
  node.style.background = colour;
  return node;
}

function costTable() {
  const scores = Object.keys(data.scores);
  const rows = Object.entries(data.costs).map(([kind, cost]) =>
    row([kind, (data.counts[kind] || 0).toLocaleString("en"), ...scores.map((name) => cost[name].toFixed(3))]));
  return element("div", {},
    element("h2", {}, "What each kind of error costs"),
    element("table", { id: "costs" }, heading(["", "listed", ...scores]), ...rows,
      row(["the score now", "", ...scores.map((name) => data.scores[name].toFixed(3))])),
    element("p", {}, "A cost is the score's gain if that kind alone were mended."));
}

function confusionTable() {
  const { names, rows, classes } = data.confusion;
  const titles = names.map((name) => (name === null ? "(nothing)" : name));
  const body = rows.map((counts, y) => {
    const total = Math.max(counts.reduce((a, b) => a + b, 0), 1);
    return row([titles[y], ...counts.map((count, x) => {
      const text = hasMasks ? `${Math.round((100 * count) / total)}%` : count.toLocaleString("en");
      const cell = element("td", { title: `${titles[y]} taken for ${titles[x]}: ${count}` }, count ? text : "");
      cell.style.background = `rgba(${x === y ? "56,150,255" : "255,90,77"},${0.7 * Math.sqrt(count / total)})`;
      return cell;
    })]);
  });
  const shown = names.filter((name) => name !== null).length;
  return element("div", {},
    element("h2", {}, "Confusion matrix"),
    element("table", { id: "confusion" }, heading(["labelled \\ predicted", ...titles]), ...body),
    element("p", {}, shown < classes ? `These are the ${shown} most confused of ${classes} classes.` : ""));
}

async function decoded(kind, base64) {
  const picture = element("img", { src: `data:image/${kind};base64,${base64}` });
  await picture.decode();
  return picture;
}

// A class mask's indices as colours, in which ignored pixels are black.
async function coloured(png) {
  const picture = await decoded("png", png);
  const canvas = element("canvas", { width: picture.width, height: picture.height });
  const pen = canvas.getContext("2d");
  pen.drawImage(picture, 0, 0);
  const pixels = pen.getImageData(0, 0, canvas.width, canvas.height);
  for (let i = 0; i < pixels.data.length; i += 4) {
    pixels.data.set(data.classes[pixels.data[i]]?.[1] ?? [0, 0, 0], i);
  }
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

function drawShape(pen, shape, colour, scale, unit) {
  const [x0, y0, x1, y1] = shape.box.map((value) => value * scale);
  pen.strokeStyle = colour;
  pen.lineWidth = Math.max(1, Math.min(2.2 * unit, Math.min(x1 - x0, y1 - y0) / 10));
  pen.setLineDash(shape.predicted ? [6 * unit, 3 * unit] : []);
  pen.beginPath();
  if (!shape.outlines?.length) pen.rect(x0, y0, x1 - x0, y1 - y0);
  for (const points of shape.outlines ?? []) {
    pen.moveTo(points[0] * scale, points[1] * scale);
    for (let i = 2; i < points.length; i += 2) pen.lineTo(points[i] * scale, points[i + 1] * scale);
    pen.closePath();
  }
  pen.stroke();
}

function overlap(a, b) {
  const sides = [0, 1].map((i) => Math.min(a[i + 2], b[i + 2]) - Math.max(a[i], b[i]));
  return Math.max(sides[0], 0) * Math.max(sides[1], 0);
}

// Captions each shape in turn, unless every place would hide an object or another caption.
function drawCaptions(pen, shapes, scale, unit) {
  const boxes = shapes.map((shape) => shape.box.map((value) => value * scale));
  const room = boxes.map((box) => overlap(box, box) / 4);
  const taken = [];
  for (const shape of shapes.filter((x) => x.text).slice(0, 100)) {
    const [x0, y0, , y1] = shape.box.map((value) => value * scale);
    const [width, height] = [pen.measureText(shape.text).width + 4 * unit, 14 * unit];
    const x = Math.max(0, Math.min(x0, pen.canvas.width - width));
    const tops = shape.predicted ? [y1 - height, y1, y0 - height] : [y0 - height, y0, y1];
    const place = tops
      .map((top) => Math.max(0, Math.min(top, pen.canvas.height - height)))
      .map((y) => [x, y, x + width, y + height])
      .find((tag) => boxes.every((box, i) => overlap(box, tag) <= room[i]) && !taken.some((other) => overlap(other, tag)));
    if (!place) continue;
    taken.push(place);
    boxes.forEach((box, i) => (room[i] -= overlap(box, place)));
    pen.fillStyle = shape.colour;
    pen.fillRect(x, place[1], width, height);
    pen.fillStyle = "#000";
    pen.fillText(shape.text, x + 2 * unit, place[1] + 11 * unit);
  }
}

async function draw(canvas, image, large) {
  const [picture, ...masks] = await Promise.all([decoded("jpeg", image.picture), ...image.masks.map(coloured)]);
  const layers = [controls.labels.checked, controls.predictions.checked];
  const panels = hasMasks ? masks.filter((_, i) => layers[i]) : [];
  const scale = (large ? 1400 : 700) / Math.max(image.size[0] * Math.max(panels.length, 1), image.size[1]);
  const [width, height] = image.size.map((side) => Math.max(1, Math.round(side * scale)));
  Object.assign(canvas, { width: width * Math.max(panels.length, 1), height });
  const pen = canvas.getContext("2d");
  const unit = large ? 1.4 : 1.9;
  for (let i = 0; i < Math.max(panels.length, 1); i++) {
    pen.drawImage(picture, i * width, 0, width, height);
    pen.globalAlpha = 0.55;
    if (panels[i]) pen.drawImage(panels[i], i * width, 0, width, height);
    pen.globalAlpha = 1;
  }
  pen.font = `${11 * unit}px system-ui, sans-serif`;
  // In a small picture of a crowd, captions on the right answers would hide the wrong ones.
  const captions = large || image.shapes.length <= 8;
  const shapes = image.shapes.filter((x) => layers[x.predicted ? 1 : 0]).map((shape) => {
    const kind = shape.predicted ? (shape.error ? "error" : "right") : shape.error ? "missed" : "label";
    const text = shape.error ? `${shape.text}: ${shape.error}` : captions && shape.text;
    return { ...shape, text, colour: COLOURS[kind] };
  });
  for (const shape of shapes) drawShape(pen, shape, shape.colour, scale, unit);
  drawCaptions(pen, shapes.sort((a, b) => !a.error - !b.error), scale, unit);
  if (image.suspect?.box && controls.kind.value === "suspects") {
    drawShape(pen, { box: image.suspect.box }, COLOURS.suspect, scale, unit);
  }
  canvas.dataset.drawn = "yes";
}

function card(image) {
  const counts = new Map();
  for (const [kind, name] of image.errors) counts.set(`${kind}: ${name}`, (counts.get(`${kind}: ${name}`) || 0) + 1);
  const errors = [...counts].map(([text, count]) => (count > 1 ? `${text} ×${count}` : text));
  const { suspect } = image;
  const colours = data.classes.filter(([name]) => hasMasks && image.classes.includes(name));
  const canvas = element("canvas", {});
  const figure = element("figure", {}, canvas, element("figcaption", {},
    element("b", {}, image.file),
    element("span", {}, image.caption),
    element("span", {}, errors.slice(0, 8).join(", ") + (errors.length > 8 ? ", …" : "")),
    element("span", { className: "suspect" },
      suspect ? `Check the label: ${suspect.kind} (${suspect.name}, ${suspect.score.toFixed(2)})` : ""),
    element("div", {}, ...colours.map(([name, colour]) => key(name, `rgb(${colour})`)))));
  canvas.onclick = () => draw(canvas, image, figure.classList.toggle("large"));
  draw(canvas, image, false);
  return figure;
}

function matching() {
  const [name, kind] = [controls.name.value, controls.kind.value];
  if (kind === "suspects") {
    const found = data.images.filter((x) => x.suspect && (!name || x.classes.includes(name)));
    return found.sort((a, b) => b.suspect.score - a.suspect.score);
  }
  if (!kind) return data.images.filter((x) => !name || x.classes.includes(name));
  return data.images.filter((x) => x.errors.some((error) => error[0] === kind && (!name || error[1] === name)));
}

let chosen = [];

function showMore() {
  const count = gallery.childElementCount;
  gallery.append(...chosen.slice(count, count + SCREENFUL).map(card));
  more.hidden = gallery.childElementCount >= chosen.length;
}

function refresh() {
  chosen = matching();
  const left = data.total - data.images.length;
  status.textContent = `${chosen.length.toLocaleString("en")} of ${data.total.toLocaleString("en")} images, worst first`
    + (left ? `; the best ${left.toLocaleString("en")} are left out` : "");
  gallery.replaceChildren();
  showMore();
}

function menu(id, options) {
  return element("select", { id, onchange: refresh }, ...options.map(([value, text]) => element("option", { value }, text)));
}

const suspects = data.images.filter((image) => image.suspect).length;
const controls = {
  name: menu("class", [["", "all"], ...data.classes.map(([name]) => [name, name])]),
  kind: menu("kind", [["", "all images"], ...Object.keys(data.costs).map((kind) => [kind, kind]),
    ["suspects", `likely label errors (${suspects})`]]),
  labels: element("input", { id: "labels", type: "checkbox", checked: true, onchange: refresh }),
  predictions: element("input", { id: "predictions", type: "checkbox", checked: true, onchange: refresh }),
};
const status = element("span", { id: "status" });
const gallery = element("div", { id: "images" });
const more = element("button", { id: "more", onclick: showMore }, "Show more");
const layers = hasMasks || hasShapes
  ? [element("label", {}, controls.labels, " labels"), element("label", {}, controls.predictions, " predictions")]
  : [];
const legend = hasShapes
  ? [key("label", COLOURS.label), key("missed", COLOURS.missed), key("right prediction", COLOURS.right),
    key("wrong prediction", COLOURS.error), `Predictions are dashed, from a confidence of ${data.threshold.toFixed(2)} up. `]
  : [hasMasks ? "Labels are on the left, and predictions on the right. " : ""];

document.body.append(
  element("h1", {}, data.title),
  element("p", {}, data.about),
  element("div", { id: "summary" }, costTable(), confusionTable()),
  element("div", { id: "filters" },
    element("label", {}, "Class ", controls.name), element("label", {}, "Show ", controls.kind), ...layers, status),
  element("p", {}, ...legend, "Click a picture to enlarge it."),
  gallery,
  more,
);
refresh();
