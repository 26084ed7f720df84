// The kernel's fields. The results follow each key that is typed, but only while the whole text is
// a value. Otherwise they go back to the value from before, so that no prefix is ever left in use.
"use strict";

/** For each input whose text is no value, a sentence that says so. */
const fieldProblems = new Map();

function addField(input, change) {
  const { label, typed, hint, slider, problem } = addTemplate(byId("fields"), "field-template");
  label.textContent = INPUTS[input].label;
  label.htmlFor = typed.id = input;
  typed.inputMode = input === "lds" ? "text" : "numeric"; // a numeric keypad has no "k"
  hint.id = `${input}-hint`;
  problem.id = `${input}-problem`;
  slider.id = `${input}-slider`;
  slider.setAttribute("aria-label", `${INPUTS[input].label} slider`);
  typed.setAttribute("aria-describedby", `${hint.id} ${problem.id}`);
  let shown = null;
  let beforeTyping = null;
  let typing = false;

  function readTyped() {
    let value = beforeTyping;
    fieldProblems.delete(input);
    try {
      if (typed.value.trim()) value = parseValue(input, typed.value);
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      fieldProblems.set(input, error.message);
    }
    typing = true;
    change({ [input]: value });
    typing = false;
  }

  /** Bad text stays, with its message, until it is mended. */
  function finishTyping() {
    if (!fieldProblems.has(input)) typed.value = typed.placeholder = beforeTyping = shown;
  }

  typed.addEventListener("input", readTyped);
  typed.addEventListener("blur", finishTyping);
  typed.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") finishTyping();
    if (key === "Escape") change({ [input]: beforeTyping });
  });
  slider.addEventListener("input", () => change({ [input]: slider.valueAsNumber }, MANY_TIMES));

  return (state, changed) => {
    shown = state[input];
    if (input in changed && !typing) {
      fieldProblems.delete(input);
      finishTyping();
    }
    problem.textContent = fieldProblems.get(input) ?? "";
    typed.setAttribute("aria-invalid", fieldProblems.has(input));
    const range = rangeOf(input, gpusOf(state));
    Object.assign(slider, range, { value: shown, disabled: range.max === 0 });
    slider.setAttribute("aria-valuetext", amount(input, shown));
    const share = (slider.valueAsNumber - range.min) / (range.max - range.min || 1);
    slider.style.setProperty("--share", share);
    hint.textContent = range.max === 0 ? "this GPU has none" : INPUTS[input].hint;
  };
}

/** While a field is bad, the results fade, and a notice that is always in view says why. */
function showOutOfDate(state) {
  const lines = [...fieldProblems].map(([input, message]) => {
    const used = `The results are for ${amount(input, state[input])}.`;
    return html("p", {}, `Out of date. ${INPUTS[input].label}: ${message} ${used}`);
  });
  byId("out-of-date").replaceChildren(...lines);
  document.body.classList.toggle("out-of-date", lines.length > 0);
}
