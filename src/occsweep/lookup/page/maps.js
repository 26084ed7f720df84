// The map of resident waves over VGPRs and LDS, for one GPU.
"use strict";

const MAP_LEFT = 58;
const LABEL = { digitWidth: 7, padding: 6, height: 15 };
const ARROW_KEYS = {
  ArrowLeft: ["vgprs", -8],
  ArrowRight: ["vgprs", 8],
  ArrowDown: ["lds", -1024],
  ArrowUp: ["lds", 1024],
};

function addMap(key, change) {
  let state, axes;
  const changeAt = (left, top) =>
    axes.contains(left, top) ? { vgprs: axes.x.value(left), lds: axes.y.value(top) } : null;
  const describe = (changed) => {
    const kernel = { ...state, ...changed };
    const { resident } = lookUp(state[key].target, kernel);
    const waves = resident ? counted(resident, "wave") : "cannot launch";
    return `${amount("vgprs", kernel.vgprs)}, ${amount("lds", kernel.lds)} → ${waves}`;
  };
  const plot = addPlot(byId("maps"), changeAt, describe, change);
  plot.root.id = `${key}-map`;
  plot.root.classList.add("map", key === "target" ? "first" : "second");
  const label = "Map: left and right change VGPRs, and up and down change LDS";
  filled(plot.canvas, { tabindex: 0, role: "application", "aria-label": label }, []);
  plot.canvas.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(ARROW_KEYS, event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [input, by] = ARROW_KEYS[event.key];
    change({ [input]: clamp(state[input] + by, 0, rangeOf(input, gpusOf(state)).max) }, MANY_TIMES);
  });

  return (shown) => {
    state = shown;
    if (!state[key]) return;
    const { target, name } = state[key];
    const ranges = ["vgprs", "lds"].map((input) => rangeOf(input, gpusOf(state)));
    axes = makeAxes(plot.canvas, ...ranges, MAP_LEFT);
    const levels = levelsOf(target, state);
    plot.title.textContent = name;
    plot.draw(mapShapes(levels, state, axes));
    const swatches = levels.map((level) => shaded(html("li", {}, level.waves), level));
    plot.scale.replaceChildren(html("li", { class: "none" }, "cannot launch"), ...swatches);
  };
}

/** Each number of waves that occurs, rising, with the most VGPRs and LDS that reach it. */
function levelsOf(target, kernel) {
  const levels = [];
  for (let waves = 1; waves <= target.maxWaves; waves++) {
    const vgprs = mostFor(target, "vgprs", kernel, waves);
    const lds = mostFor(target, "lds", kernel, waves);
    if (vgprs === undefined || lds === undefined) break;
    if (lookUp(target, { ...kernel, vgprs, lds }).resident === waves) {
      levels.push({ waves, vgprs, lds, share: waves / target.maxWaves });
    }
  }
  return levels;
}

function shaded(element, { share }) {
  if (share > 0.75) element.classList.add("strong");
  else element.classList.add(share > 0.55 ? "middling" : "faint");
  element.style.setProperty("--share", share);
  return element;
}

/** Each level is a box from the origin, and the higher ones lie on top. */
function mapShapes(levels, kernel, axes) {
  const { x, y } = axes;
  const box = (className, right, top) =>
    svg("path", { class: className, d: `M${x.from} ${y.from}H${right}V${top}H${x.from}Z` });
  const corners = levels.map((level) => [x.pixel(level.vgprs), y.pixel(level.lds)]);
  const boxes = levels.map((level, index) => {
    const [right, top] = corners[index];
    const [innerRight, innerTop] = corners[index + 1] ?? [x.from, y.from];
    const labelWidth = LABEL.padding + LABEL.digitWidth * String(level.waves).length;
    const fits = (width, height) => width >= labelWidth && height >= LABEL.height;
    const group = shaded(svg("g", {}, box("level", right, top)), level);
    if (fits(right - innerRight, y.from - top) || fits(right - x.from, innerTop - top)) {
      group.append(svg("text", { class: "waves", x: right - 3, y: top + 12 }, level.waves));
    }
    return group;
  });
  const [cx, cy] = [x.pixel(kernel.vgprs), y.pixel(kernel.lds)];
  const side = `translate(10 ${(y.from + y.to) / 2}) rotate(-90)`;
  return [
    box("blocked", x.to, y.to),
    ...boxes,
    ...tickLabels(axes, "vgprs", "lds"),
    svg("text", { class: "x tick", transform: side }, "LDS per workgroup"),
    svg("text", { class: "x tick", x: (x.from + x.to) / 2, y: y.from + 34 }, "VGPRs"),
    line("guide", cx, y.from, cx, y.to),
    line("guide", x.from, cy, x.to, cy),
    svg("circle", { class: "point", cx, cy, r: 6 }),
  ];
}
