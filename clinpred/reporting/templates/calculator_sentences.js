// Selects the same sentences as clinpred.reporting.sentences. Their text is in DATA.messages.

const DATA = JSON.parse(document.getElementById("data").textContent);
const TOLERANCE = 1e-12;

const formatMessage = (key, fields = {}) => DATA.messages[key].replace(/\{(\w+)\}/g, (_, name) => fields[name]);
const formatLabels = (model, columns) => columns.map((name) => new Map(model.labels).get(name)).join("; ");
const isAtLeast = (value, limit) => value >= limit - computeMargin(limit, TOLERANCE);
const roundHalfUp = (value) => Math.floor(value + 0.5 + computeMargin(value + 0.5, TOLERANCE));
const roundToDecimals = (value, decimals) => roundHalfUp(value * 10 ** decimals) / 10 ** decimals;
const formatNumber = (value, decimals) =>
  Math.abs(value) === Infinity ? formatMessage("infinity") : roundToDecimals(value, decimals).toFixed(decimals);
// The number of decimals that gives three significant digits.
const countDecimals = (value) => (Math.abs(value) > 0 ? clip(2 - Math.floor(Math.log10(Math.abs(value))), 0, 8) : 0);

// Use one decimal, or as many as keep `risk` on the same side of every cutoff and the threshold.
function formatRisk({ cutoffs, threshold }, risk) {
  const limits = threshold === null ? cutoffs : [...cutoffs, threshold];
  if (risk < 0.001 && limits.every((limit) => limit >= 0.001)) return "<0.1%";
  if (risk > 0.999 && limits.every((limit) => limit <= 0.999)) return ">99.9%";
  for (let decimals = 1; ; decimals++) {
    const rounded = roundToDecimals(risk, decimals + 2);
    const isSameSide = limits.every((limit) => isAtLeast(rounded, limit) === isAtLeast(risk, limit));
    if ((isSameSide && rounded > 0 && rounded < 1) || decimals === 8) return `${(100 * rounded).toFixed(decimals)}%`;
  }
}

function formatEstimates(config, { estimate, lower, upper }) {
  const decimals = Math.max(countDecimals(estimate), countDecimals(10 * (upper - lower)));
  const formatValue = (value) => (config.kind === "risk" ? formatRisk(config, value) : formatNumber(value, decimals));
  return [estimate, lower, upper].map((value) => (Number.isNaN(value) ? "" : formatValue(value)));
}

function formatProbability({ percent_resolution: resolution }, probability) {
  if (100 * probability < resolution) return formatMessage("probability_under", { percent: resolution });
  if (100 * probability > 100 - resolution) return formatMessage("probability_over", { percent: 100 - resolution });
  return `${roundHalfUp(100 * probability)}%`;
}

function gradeConfidence(config, lower, upper) {
  const meetsRule = (grade) => {
    const rule = DATA.confidence_rules[grade];
    const isWithinOddsRatio = upper * (1 - lower) <= rule.odds_ratio * lower * (1 - upper);
    return upper - lower <= (isWithinOddsRatio ? rule.max_width : rule.negligible_width);
  };
  return (config.has_ranges ? ["high", "moderate"] : ["moderate"]).find(meetsRule) ?? "low";
}

function formatPerHundred(risk) {
  if (roundHalfUp(1000 * risk) < 10) return formatMessage("under_one");
  return roundHalfUp(1000 * risk) > 990 ? formatMessage("over_all") : String(roundHalfUp(100 * risk));
}

function describeFrequency(risk) {
  const count = roundHalfUp(100 * risk);
  if (formatPerHundred(risk) === String(count)) return ["some", { count, complement: 100 - count }];
  const tail = Math.min(risk, 1 - risk);
  const detail = formatMessage(tail < 0.001 ? "under_one_per_thousand" : "per_thousand", { count: roundHalfUp(1000 * tail) });
  return [risk < 0.5 ? "rare" : "near_certain", { detail }];
}

// Both generators yield each sentence as [message key, fields].
function* generateClinicianSentences(model, result) {
  const { config } = model;
  const [value, lower, upper] = formatEstimates(config, result);
  yield [lower ? "interval" : "no_interval", { quantity: formatMessage(config.kind), value, level: config.level_text, lower, upper }];
  if (config.censors_competing_events) yield ["competing"];
  if (config.cutoffs.length) {
    const findCategory = (risk) => config.cutoffs.filter((cutoff) => isAtLeast(risk, cutoff)).length;
    const key = findCategory(result.lower) === findCategory(result.upper) ? "category" : "category_uncertain";
    yield [key, { name: config.categories[findCategory(result.estimate)] }];
  }
  if (config.threshold !== null) {
    const estimateKey = isAtLeast(result.estimate, config.threshold) ? "at_threshold" : "below_threshold";
    const fields = { kind: config.kind, threshold: config.threshold_text, probability: formatProbability(config, result.probabilityAbove) };
    yield [Number.isNaN(result.probabilityAbove) ? estimateKey : "threshold", fields];
  }
  if (result.extrapolated.length) yield ["extrapolated", { names: formatLabels(model, result.extrapolated) }];
  if (!config.has_ranges) yield ["no_ranges"];
  if (result.imputed.length) yield ["imputed", { names: formatLabels(model, result.imputed) }];
}

function* generatePatientSentences({ config }, { estimate, patientLower, patientUpper, extrapolated, imputed }) {
  const isRisk = config.kind === "risk";
  const formatValue = isRisk ? formatPerHundred : (value) => formatNumber(value, countDecimals(estimate));
  yield isRisk ? describeFrequency(estimate) : ["average", [formatValue(estimate)]];
  if (config.censors_competing_events) yield ["competing_patient"];
  if (extrapolated.length) yield ["extrapolated_patient"];
  else if (Number.isNaN(patientLower)) yield ["no_interval_patient"];
  else {
    if (isRisk) yield [gradeConfidence(config, patientLower, patientUpper)];
    const [lower, upper] = [patientLower, patientUpper].map(formatValue);
    if (lower !== upper) yield [isRisk ? "range" : "average_range", { lower, upper }];
  }
  if (imputed.length) yield ["imputed_patient"];
  if (isRisk) yield ["individual"];
}
