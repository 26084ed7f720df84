// The step charts: waves per SIMD as one input changes and the others stay.
"use strict";

const CHARTED = ["vgprs", "lds", "wg_size", "sgprs"];
const GPU_CLASSES = ["first", "second"];

function addChart(input, change) {
  let state, axes;
  const changeAt = (left, top) =>
    axes.contains(left, top) ? { [input]: axes.x.value(left) } : null;
  const describe = (changed) => {
    const kernel = { ...state, ...changed };
    const waves = gpusOf(state).map((gpu) => lookUp(gpu.target, kernel).resident);
    const value = input === "lds" ? amount(input, kernel.lds) : kernel[input];
    return `${value} → ${listed([...waves.slice(0, -1).map(String), counted(waves.at(-1), "wave")])}`;
  };
  const plot = addPlot(byId("charts"), changeAt, describe, change);
  plot.root.id = `${input}-chart`;
  plot.title.textContent = INPUTS[input].label;

  return (shown) => {
    state = shown;
    const gpus = gpusOf(state);
    const most = Math.max(...gpus.map((gpu) => gpu.target.maxWaves));
    axes = makeAxes(plot.canvas, rangeOf(input, gpus), { min: 0, max: most, step: 1 });
    const { x, y } = axes;
    const here = x.pixel(state[input]);
    const series = gpus.map(({ target }, index) =>
      svg("g", { class: GPU_CLASSES[index] }, ...seriesShapes(target, input, state, axes)),
    );
    plot.draw([
      ...y.ticks.map((waves) => line("grid", x.from, y.pixel(waves), x.to, y.pixel(waves))),
      ...tickLabels(axes, input),
      line("guide", here, y.from, here, y.to),
      ...series.reverse(),
    ]);
  };
}

function seriesShapes(target, input, kernel, axes) {
  const { x, y } = axes;
  const resident = stairs(target, input, kernel, "resident", axes);
  const [cx, cy] = [x.pixel(kernel[input]), y.pixel(lookUp(target, kernel).resident)];
  return [
    svg("path", { class: "area", d: `${resident}V${y.from}H${x.from}Z` }),
    svg("path", { class: "compiler", d: stairs(target, input, kernel, "compiler", axes) }),
    svg("path", { class: "resident", d: resident }),
    svg("circle", { class: "point", cx, cy, r: 4.5 }),
  ];
}

/** An SVG path of one figure along an input. */
function stairs(target, input, kernel, figure, { x, y }) {
  const ends = [...stepEnds(target, input).filter((end) => end < x.max), x.max];
  const moves = ends.map((end, step) => {
    const height = y.pixel(lookUp(target, { ...kernel, [input]: end })[figure]);
    return `${step ? "V" : `M${x.from} `}${height}H${x.pixel(end)}`;
  });
  return moves.join("");
}

function showLegend(state) {
  const entry = (className, text) => html("li", { class: className }, text);
  const residents = state.compare
    ? gpusOf(state).map((gpu, index) => entry(GPU_CLASSES[index], `Resident on ${gpu.label}`))
    : [entry("first", "Resident")];
  const compiler = entry(state.compare ? "dashed either" : "dashed", "Compiler's figure");
  byId("legend").replaceChildren(...residents, compiler);
}
