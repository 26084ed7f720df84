// The inputs and the GPUs, and how people write them.
"use strict";

const MAX_VALUE = 2 ** 31 - 1;
const LDS_STEP = 256;
const INPUTS = {
  wg_size: { label: "Workgroup size", unit: "threads", hint: "threads per block", start: 256 },
  vgprs: { label: "VGPRs", unit: "VGPRs", hint: "vector registers per thread", start: 96 },
  agprs: { label: "AGPRs", unit: "AGPRs", hint: "matrix registers per thread", start: 0 },
  sgprs: { label: "SGPRs", unit: "SGPRs", hint: "scalar registers per wave", start: 48 },
  lds: { label: "LDS", unit: "bytes", hint: "bytes, such as 16384 or 16k", start: 8192 },
};

/** Each product, processor and alias in each mode. `name` is how the address spells it. */
const GPUS = TABLES.stems.flatMap(([spelling, stem]) =>
  TARGETS.filter((target) => target.stem === stem).map((target) => {
    const suffix = target.name.slice(stem.length);
    return { spelling, suffix, name: spelling + suffix, target };
  }),
);

/** The values that a slider or a plot offers: as far as any of these GPUs can launch. */
function rangeOf(input, gpus) {
  const max = Math.max(...gpus.map((gpu) => gpu.target.limits[input]));
  if (input !== "wg_size") return { min: 0, max, step: input === "lds" ? LDS_STEP : 1 };
  const waveSize = Math.min(...gpus.map((gpu) => gpu.target.waveSize));
  return { min: waveSize, max, step: waveSize };
}

/** A mistake in what the user wrote. */
class BadValue extends Error {}

function quoted(text) {
  return `"${text.length > 40 ? `${text.slice(0, 40)}…` : text}"`;
}

/** A whole number, which may have commas between thousands, and `k` for 1024. */
function parseValue(input, text) {
  const lowest = input === "wg_size" ? 1 : 0;
  const match = /^(\d+|\d{1,3}(?:,\d{3})+)\s*(k(?:i?b)?)?$/i.exec(text.trim());
  const value = match && Number(match[1].replaceAll(",", "")) * (match[2] ? 1024 : 1);
  if (!match || value < lowest) {
    throw new BadValue(`${quoted(text)} is not a whole number of ${lowest} or more.`);
  }
  if (value > MAX_VALUE) throw new BadValue(`${quoted(text)} is above ${grouped(MAX_VALUE)}.`);
  return value;
}

/** A name without its letter case, spaces, brand and target-ID features. */
function bareName(name) {
  return name
    .toLowerCase()
    .replace(/:(?:xnack|sramecc)[+ -]/g, "") // in an address, a plus stands for a space
    .replace(/^\s*(?:(?:amd|instinct|radeon|pro|ai)\s+)*(?:rx\s*(?=\d))?/, "")
    .replace(/[ +]/g, "");
}

function parseGpu(text) {
  const name = bareName(text);
  const gpu = GPUS.find((each) => bareName(each.name) === name);
  if (!gpu) throw new BadValue(`${quoted(text)} is not a GPU that this page has.`);
  return gpu;
}

const NUMBERS = new Intl.NumberFormat("en-GB");
const LISTS = new Intl.ListFormat("en-GB");

function grouped(number) {
  return NUMBERS.format(number);
}

function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function listed(phrases) {
  return LISTS.format(phrases);
}

/** A value with its unit, such as "96 VGPRs" or "16 KiB". */
function amount(input, value) {
  if (input === "lds" && value > 0 && value % 1024 === 0) return `${grouped(value / 1024)} KiB`;
  return `${grouped(value)} ${INPUTS[input].unit}`;
}
