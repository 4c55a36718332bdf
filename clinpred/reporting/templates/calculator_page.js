// The form and the two views. Text enters the page only as text nodes, never as markup.

const WARNING_KEYS = new Set(["extrapolated", "no_ranges", "imputed", "extrapolated_patient", "imputed_patient"]);
const PERSON_PATH = "M10 1.5a3.6 3.6 0 1 0 0 7.2a3.6 3.6 0 1 0 0-7.2zM3.5 19.5v-4a5 5 0 0 1 5-5h3a5 5 0 0 1 5 5v4z";

const getElement = (id) => document.getElementById(id);
const roundForDisplay = (value) => (Math.abs(value) < 1000 ? Number(value.toPrecision(4)) : Math.round(value));

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A decimal comma is accepted, except where it could be a thousands separator.
function parseNumber(text, { minimum, maximum }) {
  if (/^[+-]?[1-9]\d{0,2}(,\d{3})+$/.test(text)) return { error: "Leave out the comma, or use a decimal point." };
  const value = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text.replace(",", ".")) : NaN;
  if (!Number.isFinite(value)) return { error: "Enter a number." };
  if ((minimum === null || value >= minimum) && (maximum === null || value <= maximum)) return { value };
  if (minimum === null) return { error: `Enter ${maximum} or less.` };
  return { error: maximum === null ? `Enter ${minimum} or more.` : `Enter a value from ${minimum} to ${maximum}.` };
}

// Return { value }, where null is a missing value; { error }; or {} for an empty field.
function readField(field, index) {
  const text = getElement(`field-${index}`).value.trim();
  if (field.choices.length) {
    if (text === "unknown") return { value: null };
    return text ? { value: field.choices[text][0] } : {};
  }
  if (getElement(`unknown-${index}`)?.checked) return { value: null };
  return text ? parseNumber(text.replace("\u2212", "-"), field) : {};
}

// Return the development range that `value` violates in any model that reads it from the form.
function findViolatedRange(name, value) {
  const models = DATA.models.filter((model) => !new Map(model.fixed).has(name));
  const variables = models.flatMap((model) => model.variables).filter((variable) => variable.name === name);
  return variables.find(({ range }) => range && isOutOfRange(value, range))?.range;
}

function renderField(field, index, { value, error }) {
  const input = getElement(`field-${index}`);
  const note = getElement(`note-${index}`);
  const range = findViolatedRange(field.name, value);
  // A new error is displayed only after the input loses focus, since the number may be incomplete.
  const isInvalid = Boolean(error) && (document.activeElement !== input || note.className === "note error");
  input.disabled = Boolean(getElement(`unknown-${index}`)?.checked);
  if (input.disabled) input.value = "";
  input.setAttribute("aria-invalid", isInvalid);
  const warning = range && `Outside the range studied (${range.map(roundForDisplay).join("\u00a0to\u00a0")})`;
  note.className = isInvalid ? "note error" : range ? "note warning" : "note";
  note.textContent = isInvalid ? error : (warning ?? field.hint);
  const displayValue = field.choices.find(([choice]) => choice === value)?.[1] ?? value;
  getElement(`printed-${index}`).textContent = value === null ? "Unknown" : (displayValue ?? "\u2013");
}

function createIntervalBar({ threshold, threshold_text }, { estimate, lower, upper }, axisMaximum) {
  const getPosition = (risk) => `${(100 * risk) / axisMaximum}%`;
  const createLine = (className, start, end, y1, y2) =>
    createSvgElement("line", { class: className, x1: getPosition(start), x2: getPosition(end), y1, y2 });
  const createLabel = (risk, y, text, anchor = "middle") =>
    createSvgElement("text", { x: getPosition(risk), y, "text-anchor": anchor }, text);
  const bar = createSvgElement("svg", { class: "bar", "aria-hidden": true }, createLine("axis", 0, axisMaximum, 30, 30));
  for (const risk of [0, 1, 2, 3, 4, 5].map((index) => (index * axisMaximum) / 5)) {
    bar.append(createLine("axis", risk, risk, 30, 41), createLabel(risk, 55, `${roundForDisplay(100 * risk)}%`));
  }
  if (!Number.isNaN(lower)) bar.append(createLine("interval", lower, upper, 30, 30));
  if (threshold !== null) {
    const anchor = threshold < 0.25 * axisMaximum ? "start" : threshold > 0.75 * axisMaximum ? "end" : "middle";
    bar.append(createLine("threshold", threshold, threshold, 16, 41), createLabel(threshold, 11, `Threshold ${threshold_text}`, anchor));
  }
  bar.append(createSvgElement("circle", { cx: getPosition(estimate), cy: 30, r: 5 }));
  return bar;
}

// The icon is filled from the left, over `fraction` of its width.
function createPersonIcon(fraction, x = 0, y = 0) {
  const icon = createSvgElement("g", { transform: `translate(${x} ${y})` });
  icon.append(createSvgElement("path", { d: PERSON_PATH, class: fraction === 1 ? "event" : "non-event" }));
  if (fraction > 0 && fraction < 1) {
    const fill = createSvgElement("path", { d: PERSON_PATH, class: "event partial" });
    icon.append(createSvgElement("svg", { width: 3.5 + 13 * fraction, height: 21 }, fill));
  }
  return icon;
}

// A risk below 1% or above 99% fills one icon partially, so it never appears as 0 or 100.
function createIconArray(risk) {
  const count = formatPerHundred(risk);
  const isInteger = count === String(roundHalfUp(100 * risk));
  const filledCount = isInteger ? Number(count) : risk < 0.5 ? clip(100 * risk, 0.2, 0.8) : clip(100 * risk, 99.2, 99.8);
  const complement = isInteger ? 100 - filledCount : formatMessage(risk < 0.5 ? "over_all" : "under_one");
  const labels = [formatMessage("icons_event", { count }), formatMessage("icons_non_event", { count: complement })];
  const icons = createSvgElement("svg", { class: "icons", viewBox: "0 0 200 220", role: "img", "aria-label": labels.join(". ") });
  for (let index = 0; index < 100; index++) {
    icons.append(createPersonIcon(clip(filledCount - index, 0, 1), 20 * (index % 10), 22 * Math.floor(index / 10)));
  }
  const createEntry = (label, index) =>
    createElement("li", "", createSvgElement("svg", { viewBox: "0 0 20 21" }, createPersonIcon(1 - index)), label);
  const legend = createElement("ul", "legend", ...labels.map(createEntry));
  legend.setAttribute("aria-hidden", true);
  return createElement("div", "icon-array", icons, legend);
}

function createCard(model, result, view, axisMaximum) {
  const { config } = model;
  const subtitles = [model.name && model.name !== config.subject ? config.subject : "", model.fixed_text].filter(Boolean);
  const header = createElement("header", "", createElement("h3", "", model.name || config.subject));
  header.append(...subtitles.map((text) => createElement("p", "subject", text)));
  const [figure, sentences] = [createElement("div", "figure"), createElement("div", "sentences")];
  if (result instanceof NoEstimateError) {
    sentences.append(createElement("p", "caution", formatMessage(result.message, { names: formatLabels(model, result.columns) })));
    return createElement("article", "card plain", header, figure, sentences);
  }
  const [isClinician, isRisk] = [view === "clinician", config.kind === "risk"];
  if (isClinician) figure.append(createElement("p", "value", formatEstimates(config, result)[0]));
  if (isRisk) figure.append(isClinician ? createIntervalBar(config, result, axisMaximum) : createIconArray(result.estimate));
  for (const [key, fields] of (isClinician ? generateClinicianSentences : generatePatientSentences)(model, result)) {
    sentences.append(createElement("p", WARNING_KEYS.has(key) ? "caution" : "", formatMessage(key, fields)));
  }
  return createElement("article", isRisk ? "card" : "card plain", header, figure, sentences);
}

// Return the prediction, or the NoEstimateError that explains its absence.
function tryPredictRow(model, inputs) {
  try {
    return predictRow(model, inputs, DATA.levels);
  } catch (error) {
    if (error instanceof NoEstimateError) return error;
    throw error;
  }
}

// All bars share one axis, so that they can be compared.
function selectAxisMaximum(results) {
  const risks = results.flatMap((result, index) => {
    const { kind, threshold } = DATA.models[index].config;
    return kind === "risk" ? [result.estimate || 0, result.upper || 0, threshold || 0] : [];
  });
  return [0.05, 0.1, 0.25, 0.5].find((maximum) => maximum > 1.05 * Math.max(...risks)) ?? 1;
}

// A model with several horizons has its own grid of cards. Otherwise all models share one.
function renderCards(inputs, view) {
  const results = DATA.models.map((model) => tryPredictRow(model, inputs));
  const axisMaximum = selectAxisMaximum(results);
  const cards = results.map((result, index) => createCard(DATA.models[index], result, view, axisMaximum));
  const names = [...new Set(getNames(DATA.models))];
  const selectCards = (name) => cards.filter((_, index) => DATA.models[index].name === name);
  const grids = names.length < cards.length ? names.map(selectCards) : [cards];
  getElement("cards").append(...grids.map((grid) => createElement("div", "grid", ...grid)));
}

let renderedState = null;

function updatePage() {
  const readings = DATA.fields.map(readField);
  DATA.fields.forEach((field, index) => renderField(field, index, readings[index]));
  const view = document.querySelector("[name=view]:checked").value;
  // Rendering an unchanged state would make a screen reader announce it again.
  const state = JSON.stringify([readings, view]);
  if (state === renderedState) return;
  renderedState = state;
  getElement("cards").replaceChildren();
  const emptyFields = DATA.fields.filter((_, index) => !readings[index].error && readings[index].value === undefined);
  const messages = DATA.fields.flatMap(({ label }, index) => (readings[index].error ? [`${label}: ${readings[index].error}`] : []));
  if (emptyFields.length) messages.push(`Still to enter: ${emptyFields.map(({ label }) => label).join("; ")}.`);
  getElement("status").replaceChildren(...messages.map((text) => createElement("p", "", text)));
  document.body.classList.toggle("incomplete", messages.length > 0);
  if (!messages.length) renderCards(new Map(DATA.fields.map(({ name }, index) => [name, readings[index].value])), view);
}

for (const eventType of ["input", "change", "focusout"]) document.addEventListener(eventType, updatePage);
window.addEventListener("pageshow", updatePage);
getElement("form").addEventListener("submit", (event) => event.preventDefault());
getElement("print").addEventListener("click", () => window.print());
getElement("clear").addEventListener("click", () => {
  getElement("form").reset();
  updatePage();
  getElement("field-0")?.focus();
});
updatePage();
