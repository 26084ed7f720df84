// The GPU pickers and the kernel's fields. Each `add` function here and in the files that follow
// sets its elements up, calls `change` with what the user changes, and returns a function that
// shows a state.
"use strict";

function gpusOf(state) {
  return state.compare ? [state.target, state.compare] : [state.target];
}

function modeName({ target, suffix }) {
  const others = suffix.split("-").filter((word) => !["", "w64", "cu"].includes(word));
  return [`Wave${target.waveSize}`, `${target.unit} mode`, ...others].join(", ");
}

function groupOf(spelling, stem) {
  if (spelling === stem) return "Processors";
  if (!TABLES.products.includes(spelling)) return "Other names";
  if (spelling.startsWith("MI")) return "Instinct";
  return spelling.startsWith("Ryzen") ? "Ryzen" : "Radeon";
}

function gpuOptions() {
  const groups = { Instinct: [], Radeon: [], Ryzen: [], Processors: [], "Other names": [] };
  for (const [spelling, stem] of TABLES.stems) {
    const text = spelling === stem ? stem : `${spelling} (${stem})`;
    groups[groupOf(spelling, stem)].push(new Option(text, spelling));
  }
  return Object.entries(groups)
    .filter(([, options]) => options.length)
    .map(([label, options]) => html("optgroup", { label }, ...options));
}

function addPicker(key, change) {
  const [names, modes] = [byId(key), byId(`${key}-mode`)];
  const choices = () => GPUS.filter((gpu) => gpu.spelling === names.value);
  names.append(...gpuOptions());
  names.addEventListener("change", () => change({ [key]: choices()[0] ?? null }));
  modes.addEventListener("change", () => change({ [key]: choices()[modes.selectedIndex] }));
  let listed = null;

  return (state) => {
    names.value = state[key]?.spelling ?? "";
    if (listed !== names.value) {
      modes.replaceChildren(...choices().map((gpu) => new Option(modeName(gpu), gpu.target.name)));
      listed = names.value;
    }
    modes.selectedIndex = choices().indexOf(state[key]);
    modes.hidden = choices().length < 2;
  };
}

function addField(input, change) {
  const { label, typed, hint, slider, problem } = addTemplate(byId("fields"), "field-template");
  label.textContent = INPUTS[input].label;
  label.htmlFor = typed.id = input;
  hint.id = `${input}-hint`;
  problem.id = `${input}-problem`;
  slider.id = `${input}-slider`;
  slider.setAttribute("aria-label", `${INPUTS[input].label} slider`);
  typed.setAttribute("aria-describedby", `${hint.id} ${problem.id}`);
  let shown = null;
  let typing = false;

  function complain(message) {
    problem.textContent = message;
    typed.setAttribute("aria-invalid", message !== "");
  }

  function readTyped() {
    // An empty field is on its way to a new value, or gets its old one back when the user leaves.
    if (!typed.value.trim()) return complain("");
    try {
      typing = true;
      change({ [input]: parseValue(input, typed.value) });
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      complain(`${error.message} Still showing ${grouped(shown)}.`);
    } finally {
      typing = false;
    }
  }

  typed.addEventListener("input", readTyped);
  typed.addEventListener("change", () => {
    if (!problem.textContent) typed.value = shown;
  });
  slider.addEventListener("input", () => change({ [input]: slider.valueAsNumber }, MANY_TIMES));

  return (state) => {
    shown = state[input];
    if (!typing) typed.value = shown;
    complain("");
    const range = rangeOf(input, gpusOf(state));
    Object.assign(slider, range, { value: shown, disabled: range.max === 0 });
    slider.setAttribute("aria-valuetext", amount(input, shown));
    const share = (slider.valueAsNumber - range.min) / (range.max - range.min || 1);
    slider.style.setProperty("--share", share);
    hint.textContent = range.max === 0 ? "this GPU has none" : INPUTS[input].hint;
  };
}
