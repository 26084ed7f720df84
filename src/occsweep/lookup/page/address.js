// The state, as the part of the address after "#". People also write it after "?".
// A state is a kernel with two more keys: the GPU `target`, and `compare`, a second GPU or null.
"use strict";

function firstState() {
  const values = Object.entries(INPUTS).map(([input, { start }]) => [input, start]);
  const target = GPUS.find((gpu) => gpu.name === "MI300X") ?? GPUS[0];
  return { target, compare: null, ...Object.fromEntries(values) };
}

/** The state in the address, and a sentence for each part of it that cannot be used. */
function readAddress() {
  const state = firstState();
  const problems = [];
  const parts = [location.search, location.hash].map((part) => new URLSearchParams(part.slice(1)));
  for (const [key, text] of parts.flatMap((part) => [...part])) {
    if (!Object.hasOwn(state, key)) {
      problems.push(`The link has ${quoted(key)}, which is not a setting. It is ignored.`);
      continue;
    }
    try {
      if (key === "compare" && !text) state.compare = null;
      else state[key] = Object.hasOwn(INPUTS, key) ? parseValue(key, text) : parseGpu(text);
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      const instead = state[key] === null ? "no second GPU" : written(state[key]);
      problems.push(`The link's ${key}: ${error.message} Showing ${instead} instead.`);
    }
  }
  return { state, problems };
}

function writeAddress(state) {
  const given = Object.entries(state).filter(([, value]) => value !== null);
  const pairs = given.map(([key, value]) => [key, written(value)]);
  const address = new URL(location.href);
  for (const key of Object.keys(state)) {
    if (address.searchParams.has(key)) address.searchParams.delete(key);
  }
  address.hash = new URLSearchParams(pairs);
  history.replaceState(null, "", address);
}

function written(value) {
  return typeof value === "number" ? String(value) : value.name;
}
