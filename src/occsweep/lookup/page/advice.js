// What would gain a resident wave, found by searching the tables.
// A change is the part of a kernel that differs, such as {vgprs: 80, lds: 8192}.
"use strict";

/** Changes that each raise the resident waves; none if nothing can. */
function waysToGain(target, kernel) {
  const goal = lookUp(target, kernel).resident + 1;
  const sizes = target.sizeEnds
    .filter((size) => size <= target.limits.wg_size)
    .sort((a, b) => Math.abs(a - kernel.wg_size) - Math.abs(b - kernel.wg_size));
  const ways = cutsFor(target, kernel, goal);
  const gains = (wg_size) => lookUp(target, { ...kernel, wg_size }).resident >= goal;
  const gainsOnEverySimd = (wg_size) =>
    lookUp(target, { ...kernel, wg_size }).wavesInAll >= goal * target.simds;
  const size = sizes.find(gainsOnEverySimd) ?? sizes.find(gains);
  if (size) ways.push({ wg_size: size });
  if (ways.length) return ways;

  for (const wg_size of sizes) {
    const cuts = cutsFor(target, { ...kernel, wg_size }, goal);
    if (cuts.length) return cuts.map((cut) => ({ wg_size, ...cut }));
  }
  return [];
}

/** The smallest cuts in registers and LDS that reach `goal` at the kernel's workgroup size. */
function cutsFor(target, kernel, goal) {
  const cuts = {};
  for (const resource of ["sgprs", "lds"]) {
    const most = mostFor(target, resource, kernel, goal);
    if (most === undefined) return [];
    if (most < kernel[resource]) cuts[resource] = most;
  }
  return vectorCuts(target, kernel, goal).map((cut) => ({ ...cut, ...cuts }));
}

/** A cut in VGPRs alone and one in AGPRs alone, where those are enough; else one in both. */
function vectorCuts(target, kernel, goal) {
  const reaches = (pair) => lookUpAlone(target, "vgprs", { ...kernel, ...pair }).resident >= goal;
  if (reaches({})) return [{}];
  const pairs = target.vgprs.ends
    .flatMap((vgprEnd, step) =>
      target.vgprs.byAgprs[step].ends.map((agprEnd) => ({
        vgprs: Math.min(vgprEnd, kernel.vgprs),
        agprs: Math.min(agprEnd, kernel.agprs),
      })),
    )
    .filter((pair) => pair.vgprs > 0 || kernel.vgprs === 0) // no kernel can do without them
    .filter(reaches)
    .sort((a, b) => b.vgprs + b.agprs - (a.vgprs + a.agprs) || b.vgprs - a.vgprs);
  const fewerVgprs = pairs.find((pair) => pair.agprs === kernel.agprs);
  const fewerAgprs = pairs.find((pair) => pair.vgprs === kernel.vgprs);
  const cuts = [];
  if (fewerVgprs) cuts.push({ vgprs: fewerVgprs.vgprs });
  if (fewerAgprs) cuts.push({ agprs: fewerAgprs.agprs });
  return cuts.length ? cuts : pairs.slice(0, 1);
}
