// The GPUs, and their names. parseGpu follows facts/names.py, whose patterns it gets.
"use strict";

/** Each product, processor and alias in each mode. `name` is how the address spells it. */
const GPUS = TABLES.spellings.flatMap(([spelling, key, stem]) => {
  const targets = TARGETS.filter((target) => target.stem === stem);
  return targets.map((target) => {
    const suffix = target.name.slice(stem.length);
    const mode = modeName(target, suffix);
    const label = targets.length > 1 ? `${spelling} (${mode.replace(" mode", "")})` : spelling + suffix;
    return { spelling, key, suffix, name: spelling + suffix, mode, label, target };
  });
});

function modeName(target, suffix) {
  const others = suffix.split("-").filter((word) => !["", "w64", "cu"].includes(word));
  const unit = target.unit === "WGP" || suffix.includes("-cu") ? [`${target.unit} mode`] : [];
  return [`Wave${target.waveSize}`, ...unit, ...others].join(", ");
}

function gpusOf(state) {
  return state.compare ? [state.target, state.compare] : [state.target];
}

/** What is left of a name in lower case, without its brand and spaces. */
function keyOf(text) {
  if (text.startsWith("gfx")) return text;
  return text.replaceAll("_", " ").replace(new RegExp(TABLES.patterns.decoration, "g"), "");
}

/** A name without its triple and suffixes, and the modes that those state; null if two clash. */
function splitName(name) {
  const stated = {};
  let text = name.replace(new RegExp(TABLES.patterns.feature, "g"), "");
  const triple = text.match(`^(?:${TABLES.patterns.triple})$`);
  if (triple) text = triple[2];
  if (triple && triple[1] !== "amdhsa") stated.noTrapHandler = true;
  for (let suffix; (suffix = text.match(TABLES.patterns.mode)); ) {
    const [, waveSize, unit, block] = suffix;
    let [mode, value] = ["noTrapHandler", true];
    if (waveSize) [mode, value] = ["waveSize", Number(waveSize)];
    if (unit) [mode, value] = ["unit", unit];
    if (block) [mode, value] = ["dynamicVgprs", Number(block)];
    if ((stated[mode] ??= value) !== value) return null;
    text = text.slice(0, suffix.index);
  }
  return { text, stated };
}

function hasModes(target, stated) {
  const [dynamicVgprs, noTrapHandler, cuMode, hasDefaultWaveSize] = target.modes;
  return (
    ("waveSize" in stated ? stated.waveSize === target.waveSize : hasDefaultWaveSize) &&
    (stated.unit === "wgp" ? target.unit === "WGP" : cuMode === (stated.unit === "cu")) &&
    dynamicVgprs === (stated.dynamicVgprs ?? 0) &&
    noTrapHandler === (stated.noTrapHandler ?? false)
  );
}

/** The GPU that a whole name means; undefined if there is none. */
function gpuNamed(name) {
  const lower = name.trim().toLowerCase();
  const exact = GPUS.find((gpu) => gpu.target.name === lower && gpu.name === lower);
  const split = splitName(lower);
  if (exact || !split) return exact;
  const key = keyOf(split.text);
  return GPUS.find((gpu) => gpu.key === key && hasModes(gpu.target, split.stated));
}

function parseGpu(text) {
  // In an address, a plus stands for a space.
  const gpu = gpuNamed(text.replace(/(:xnack|:sramecc) /gi, "$1+"));
  if (!gpu) throw new BadValue(`${quoted(text)} is not a GPU that this page has.`);
  return gpu;
}
