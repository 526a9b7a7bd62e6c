// Detections as elements. Names only ever become text nodes, never markup.

const LEAF_HUES = [190, 330, 50, 130, 265, 20];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tinted(hue, made) {
  made.style.setProperty("--colour", `hsl(${hue} 90% 65%)`);
  return made;
}

const classHue = ({ class_id }) => (class_id * 137.5) % 360; // golden-angle steps keep neighbours apart
const leafHue = (index) => LEAF_HUES[index % LEAF_HUES.length];
const corners = (box) => box.map(Math.round).join(", ");

function bar(fraction) {
  const made = element("span", { className: "bar" }, fraction.toFixed(2));
  made.style.setProperty("--fill", `${100 * fraction}%`);
  return made;
}

/** Placed in fractions of the image, so that it follows any resize. */
function rectangle([x1, y1, x2, y2], { width, height }, className, caption) {
  const made = element("div", { className }, element("span", {}, caption));
  const [left, top, wide, tall] = [x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height];
  for (const [side, share] of Object.entries({ left, top, width: wide, height: tall })) {
    made.style[side] = `${100 * share}%`;
  }
  made.style.zIndex = Math.round(1000 * (1 - wide * tall)); // a small box inside a large one can be clicked
  made.classList.toggle("at-top", top < 0.07);
  made.classList.toggle("at-right", left > 0.75);
  return made;
}

export function box(detection, size, isChosen, onclick) {
  const caption = `${detection.label} ${detection.score.toFixed(2)}`;
  const made = rectangle(detection.box, size, isChosen ? "box chosen" : "box", caption);
  return tinted(classHue(detection), Object.assign(made, { onclick }));
}

export function leafBox(leaf, index, size) {
  return tinted(leafHue(index), rectangle(leaf.box, size, index % 2 ? "leaf odd" : "leaf", `leaf ${index + 1}`));
}

export function leafRow(leaf, index) {
  const name = element("th", { scope: "row", title: corners(leaf.box) }, element("i", {}), `${index + 1}`);
  const cells = [leaf.score, leaf.class_weight, leaf.box_weight].map((value) => element("td", {}, bar(value)));
  return tinted(leafHue(index), element("tr", {}, name, ...cells));
}

export function row(detection, id, isChosen, onclick) {
  const properties = { id, onclick, ariaPressed: isChosen, title: corners(detection.box) };
  const content = [element("i", {}), element("bdi", {}, detection.label), bar(detection.score)];
  return tinted(classHue(detection), element("li", {}, element("button", properties, ...content)));
}

export function chip(detection, count, isChosen, onclick) {
  const properties = { id: `class-${detection.class_id}`, onclick, ariaPressed: isChosen };
  const content = [element("i", {}), element("bdi", {}, detection.label), element("small", {}, `${count}`)];
  return tinted(classHue(detection), element("button", properties, ...content));
}
