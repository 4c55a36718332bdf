"use strict";
// Equation.predict_ci in JavaScript, for the data that clinpred/export/javascript.py writes.
// The engine knows no family: a model carries its link and its inverse as expression graphs.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (a, b) => sum(a.map((value, index) => value * b[index]));
const clip = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

// Comparisons that ignore rounding error, as in clinpred.numerics.tolerance.
const COMPARISON_TOLERANCE = 1e-10;
const computeMargin = (limit, tolerance) => Math.min(tolerance * Math.abs(limit), 1e-3);
const isBelow = (a, b, tolerance) => a < b - computeMargin(b, tolerance);
const isAbove = (a, b, tolerance) => a > b + computeMargin(b, tolerance);
const isClose = (a, b, tolerance) =>
  a === b || (typeof a === "number" && typeof b === "number" && Math.abs(a - b) <= computeMargin(b, tolerance));
const snapToInteger = (x, tolerance) => (isClose(x, Math.round(x), tolerance) ? Math.round(x) : x);
const addWithCancellation = (a, b, tolerance) => (Math.abs(a + b) < computeMargin(b, tolerance) ? 0 : a + b);
const findLevel = (levels, value) =>
  levels.includes(value) ? levels.indexOf(value) : levels.findIndex((level) => isClose(value, level, COMPARISON_TOLERANCE));

const computeLogDensity = (z) => -(z * z + Math.log(2 * Math.PI)) / 2;

// Return P(Z > z) divided by the normal density at z, for z >= 0. Below 1 it uses the series
// z + z^3/3 + z^5/15 + ..., and from 1 Laplace's continued fraction, which does not cancel.
function computeMillsRatio(z) {
  let total = 0;
  if (z < 1) {
    for (let index = 20; index >= 0; index--) total = 1 + (total * z * z) / (2 * index + 3);
    return 0.5 * Math.exp(-computeLogDensity(z)) - z * total;
  }
  for (let index = 400; index > 0; index--) total = index / (z + total);
  return 1 / (z + total);
}

function computeNormalCdf(z) {
  const tail = Math.exp(computeLogDensity(z)) * computeMillsRatio(Math.abs(z));
  return z === 0 ? 0.5 : z < 0 ? tail : 1 - tail;
}

// Newton's method on log P(Z > z), which is concave, so the iterates decrease to the root.
function computeNormalQuantile(probability) {
  const logTail = Math.log(Math.min(probability, 1 - probability));
  let z = Math.sqrt(-2 * logTail);
  for (let iteration = 0; iteration < 10 && Number.isFinite(z); iteration++) {
    const ratio = computeMillsRatio(z);
    z += (computeLogDensity(z) + Math.log(ratio) - logTail) * ratio;
  }
  return Math.sign(probability - 0.5) * z;
}

// Return log Beta(a, 1/2). The recurrence raises `a` until Stirling's series is exact.
function computeLogBeta(a) {
  if (a < 50) return computeLogBeta(a + 1) + Math.log((a + 0.5) / a);
  return Math.log(Math.PI / a) / 2 + 1 / (8 * a) - 1 / (192 * a ** 3) + 1 / (640 * a ** 5);
}

// Return P(T <= t), from the power series of the incomplete beta function.
function computeStudentCdf(t, df) {
  if (df > 1e15) return computeNormalCdf(t);
  const ratio = Math.min((t * t) / df, 1e300);
  const logDensity = Math.log(ratio) / 2 - ((df + 1) / 2) * Math.log1p(ratio) - computeLogBeta(df / 2);
  const [a, x] = ratio < 1 ? [0.5, ratio / (1 + ratio)] : [df / 2, 1 / (1 + ratio)];
  if (logDensity < -600) return Math.abs(t) < 1 ? 0.5 : Number(t > 0);
  let total = 0;
  for (let term = 1, index = 0; term > 1e-17 * total; index++) {
    total += term;
    term *= (x * ((df + 1) / 2 + index)) / (a + 1 + index);
  }
  const integral = (Math.exp(logDensity) * total) / a;
  const tail = clip(ratio < 1 ? 1 - integral : integral, 0, 1) / 2;
  return t < 0 ? tail : 1 - tail;
}

// Return the t of a two-sided interval, by bisection of its logarithm.
function computeStudentQuantile(level, df) {
  if (df > 1e15) return computeNormalQuantile((1 + level) / 2);
  let [lower, upper] = [-40, 340];
  for (let iteration = 0; iteration < 62; iteration++) {
    const middle = (lower + upper) / 2;
    if (computeStudentCdf(-Math.exp(middle), df) > (1 - level) / 2) lower = middle;
    else upper = middle;
  }
  return Math.exp(lower);
}

// These operations accept strings. The arguments of all others are converted to numbers.
const STRING_OPERATIONS = new Set(["==", "!=", "in", "ifelse"]);
// These operations take the model's tolerance as their first argument.
const TOLERANT_OPERATIONS = {
  "floor": (tolerance, x) => Math.floor(snapToInteger(x, tolerance)),
  "ceiling": (tolerance, x) => Math.ceil(snapToInteger(x, tolerance)),
  "+": (tolerance, a, b) => addWithCancellation(a, b, tolerance),
  "-": (tolerance, a, b) => addWithCancellation(a, -b, tolerance),
  "<": (tolerance, a, b) => isBelow(a, b, tolerance),
  "<=": (tolerance, a, b) => !isAbove(a, b, tolerance),
  ">": (tolerance, a, b) => isAbove(a, b, tolerance),
  ">=": (tolerance, a, b) => !isBelow(a, b, tolerance),
  "==": (tolerance, a, b) => isClose(a, b, tolerance),
  "!=": (tolerance, a, b) => !isClose(a, b, tolerance),
  "in": (tolerance, x, ...values) => values.some((value) => isClose(x, value, tolerance)),
};
const OPERATIONS = {
  "log": (x, base) => (base === undefined ? Math.log(x) : Math.log(x) / Math.log(base)),
  "log2": Math.log2,
  "log10": Math.log10,
  "log1p": Math.log1p,
  "exp": Math.exp,
  "expm1": Math.expm1,
  "tan": Math.tan,
  "atan": Math.atan,
  "sqrt": Math.sqrt,
  "abs": Math.abs,
  "pnorm": computeNormalCdf,
  "qnorm": computeNormalQuantile,
  "plogis": (x) => 1 / (1 + Math.exp(-x)),
  "qlogis": (x) => Math.log(x / (1 - x)),
  "pmin": Math.min,
  "pmax": Math.max,
  "as.numeric": (x) => x,
  "negative": (x) => -x,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "**": (a, b) => (a === 1 ? 1 : a ** b),
  "and": (...conditions) => conditions.every(Boolean),
  "or": (...conditions) => conditions.some(Boolean),
  "not": (condition) => !condition,
  "ifelse": (condition, ifTrue, ifFalse) => (Number.isNaN(Number(condition)) ? NaN : Number(condition) ? ifTrue : ifFalse),
  "center": (x, center) => x - center,
  "standardize": (x, center, scale) => (x - center) / scale,
  "scale": (x, center, scale) => (x - center) / scale,
};

// The message is a key of DATA.messages, and `columns` are the inputs that it names.
class NoEstimateError extends Error {
  constructor(messageKey, columns) {
    super(messageKey);
    this.columns = columns;
  }
}

function evaluateNode(node, values, tolerance) {
  if (node.op === "column") return values.get(node.value);
  if (node.op === "constant") return node.value;
  let args = node.args.map((arg) => evaluateNode(arg, values, tolerance));
  if (!STRING_OPERATIONS.has(node.op)) args = args.map(Number);
  const result = node.op in OPERATIONS ? OPERATIONS[node.op](...args) : TOLERANT_OPERATIONS[node.op](tolerance, ...args);
  if (typeof result !== "boolean") return result;
  return args.some(Number.isNaN) ? NaN : Number(result);
}

const applyInverseLink = (model, lp) => evaluateNode(model.prediction_graph, new Map([["lp", lp]]), 0);
const applyLink = (model, prediction) => evaluateNode(model.link_graph, new Map([["prediction", prediction]]), 0);

// Return the level index of a categorical factor, or the columns of a numeric one.
function evaluateFactor(factor, values, tolerance) {
  const value = evaluateNode(factor.node, values, tolerance);
  if (factor.levels) {
    const index = findLevel(factor.levels, value);
    if (index < 0) throw new NoEstimateError("undefined", factor.columns);
    return index;
  }
  const columns = factor.basis ? evaluateBasis(factor.basis, Number(value)) : [Number(value)];
  if (!columns.every(Number.isFinite)) throw new NoEstimateError("undefined", factor.columns);
  return columns;
}

// `pieces` has shape (piece, column, power), in powers of x minus the piece's origin.
function evaluateBasis([origins, pieces], x) {
  const index = origins.slice(1).filter((knot) => knot <= x).length;
  const distance = x - origins[index];
  return pieces[index].map((polynomial) => polynomial.reduceRight((total, coefficient) => total * distance + coefficient, 0));
}

// Within a block, the columns of the first factor vary fastest, as in patsy.
function buildDesignRow(model, values) {
  const factorValues = model.factors.map((factor) => evaluateFactor(factor, values, model.tolerance));
  return model.blocks.flatMap((block) =>
    block.reduce((products, { factor, contrast }) => {
      const columns = contrast ? contrast[factorValues[factor]] : factorValues[factor];
      return columns.flatMap((column) => products.map((product) => product * column));
    }, [1]),
  );
}

// Return the lower triangular factor of a positive definite matrix, without its zeros.
function factorCholesky(matrix) {
  const lower = matrix.map(() => []);
  matrix.forEach((row, i) => {
    for (let j = 0; j <= i; j++) {
      const remainder = row[j] - dot(lower[i], lower[j]);
      lower[i].push(j < i ? remainder / lower[j][j] : Math.sqrt(remainder));
    }
  });
  return lower;
}

// Solve a positive definite system for each right-hand side.
function solveCholesky(matrix, rightHandSides) {
  const lower = factorCholesky(matrix);
  return rightHandSides.map((vector) => {
    const x = [];
    vector.forEach((value, i) => x.push((value - dot(x, lower[i])) / lower[i][i]));
    for (let i = x.length - 1; i >= 0; i--) {
      x[i] /= lower[i][i];
      for (let j = 0; j < i; j++) x[j] -= lower[i][j] * x[i];
    }
    return x;
  });
}

// Return the conditional means and the residual covariance of the columns `targets`, given the
// columns `known` of `designRow`.
function regressColumns({ mean, covariance }, designRow, targets, known) {
  // An infinite scale removes a constant column, such as the intercept.
  const scales = known.map((index) => {
    const sd = Math.sqrt(covariance[index][index]);
    return sd > 1e-12 * Math.abs(mean[index]) ? sd : Infinity;
  });
  const correlation = known.map((a, i) =>
    known.map((b, j) => covariance[a][b] / (scales[i] * scales[j]) + (i === j ? 1e-8 : 0)),
  );
  const crossCovariance = targets.map((a) => known.map((b, j) => covariance[a][b] / scales[j]));
  const slopes = solveCholesky(correlation, crossCovariance);
  const standardized = known.map((index, j) => (designRow[index] - mean[index]) / scales[j]);
  return {
    means: targets.map((a, i) => mean[a] + dot(slopes[i], standardized)),
    residual: targets.map((a, i) => targets.map((b, j) => covariance[a][b] - dot(slopes[i], crossCovariance[j]))),
  };
}

// Return the design row and offset, with placeholders for the values that are null, and the
// indices of the missing and the known columns.
function buildPartialRow(model, values) {
  const absent = model.variables.filter(({ name }) => values.get(name) === null);
  const filled = new Map([...values, ...absent.map(({ name, placeholder }) => [name, placeholder])]);
  const designRow = buildDesignRow(model, filled);
  const offset = sum(model.offsets.map((factor) => evaluateFactor(factor, filled, model.tolerance)[0]));
  const missing = [...new Set(absent.flatMap((variable) => variable.column_indices))];
  return { designRow, offset, missing, known: [...designRow.keys()].filter((index) => !missing.includes(index)) };
}

// Return the probability of each level of a missing discrete predictor, as PredictorImputer does.
function computeLevelProbabilities(model, values, { proportions, column_indices: targets, values: columns, intercepts, slopes }) {
  const { imputer } = model;
  const { designRow, known } = buildPartialRow(model, values);
  const givenAll = regressColumns(imputer, designRow, targets, known);
  const givenDiscrete = regressColumns(imputer, designRow, targets, known.filter((index) => imputer.is_discrete[index]));
  const centre = (row) => row.map((value, i) => value - imputer.mean[targets[i]]);
  const computeLogDensities = ({ means, residual }) => {
    const getJitter = (i) => imputer.variance_jitter * imputer.covariance[targets[i]][targets[i]] + 1e-100;
    const covariance = residual.map((row, i) => row.with(i, row[i] + getJitter(i)));
    const weighted = solveCholesky(covariance, columns.map(centre));
    return weighted.map((row, level) => dot(row, centre(means)) - dot(row, centre(columns[level])) / 2);
  };
  const [numerators, denominators] = [givenAll, givenDiscrete].map(computeLogDensities);
  const logWeights = proportions.map((proportion, level) => {
    const prior = intercepts[level] + dot(slopes[level], givenDiscrete.means);
    return Math.log(Math.max(prior, imputer.min_probability_ratio * proportion + 1e-100)) + numerators[level] - denominators[level];
  });
  const weights = logWeights.map((value) => Math.exp(value - Math.max(...logWeights)));
  return weights.map((weight) => weight / sum(weights));
}

// Write conditional means into `designRow` at the indices `missing`, as PredictorImputer does.
// Return the variance that they add to the linear predictor.
function imputeColumns({ imputer, coefficients, covariance_root: root }, { designRow, missing, known }) {
  const { means, residual } = regressColumns(imputer, designRow, missing, known);
  const [sources, multipliers] = [[...missing.keys()], missing.map(() => 1)];
  for (const [column, first, second] of imputer.products) {
    if (!missing.includes(first) || missing.includes(second)) continue;
    sources[missing.indexOf(column)] = missing.indexOf(first);
    multipliers[missing.indexOf(column)] = designRow[second];
  }
  let variance = 0;
  missing.forEach((a, i) => {
    designRow[a] = means[sources[i]] * multipliers[i];
    missing.forEach((b, j) => {
      const secondMoment = coefficients[a] * coefficients[b] + (root ? dot(root[a], root[b]) : 0);
      variance += secondMoment * multipliers[i] * multipliers[j] * residual[sources[i]][sources[j]];
    });
  });
  return Math.max(variance, 0);
}

// Return a completion for each combination of the levels of the missing discrete predictors.
function listCompletions(model, values) {
  let completions = [{ values, probability: 1 }];
  for (const levelModel of model.imputer?.level_models ?? []) {
    const { name, levels } = levelModel;
    if (values.get(name) !== null || completions.length * levels.length > model.imputer.max_combinations) continue;
    completions = completions.flatMap((completion) =>
      computeLevelProbabilities(model, completion.values, levelModel).map((probability, index) => ({
        values: new Map(completion.values).set(name, levels[index]),
        probability: completion.probability * probability,
      })),
    );
  }
  return completions.map((completion) => {
    const row = buildPartialRow(model, completion.values);
    if (model.stack) return { probability: completion.probability, ...lineariseRow(model, row) };
    const imputationSd = row.missing.length ? Math.sqrt(imputeColumns(model, row)) : 0;
    const linearPredictor = dot(model.coefficients, row.designRow) + row.offset;
    return { probability: completion.probability, designRow: row.designRow, linearPredictor, imputationSd };
  });
}

const averageCompletions = (completions, getValue) => sum(completions.map((item) => item.probability * getValue(item)));

// Return the lower and upper half-widths of the percentile interval. `deviations` holds each
// bootstrap model's linear predictor minus the fitted one.
function computeBootstrapHalfWidths(deviations, level) {
  const sorted = Float64Array.from(deviations).sort();
  const lastIndex = sorted.length - 1;
  const rank = ((1 - level) / 2) * (sorted.length + 1) - 1;
  const index = Math.trunc(clip(rank, 0, lastIndex - 1));
  const fraction = clip(rank - index, 0, 1);
  const lower = (1 - fraction) * sorted[index] + fraction * sorted[index + 1];
  const upper = (1 - fraction) * sorted[lastIndex - index] + fraction * sorted[lastIndex - index - 1];
  return [Math.max(-lower, 0), Math.max(upper, 0)];
}

const computeVariance = (root, designRow) =>
  root ? sum(root[0].map((_, column) => dot(designRow, root.map((row) => row[column])) ** 2)) : 0;

// Return `completion` with its bootstrap `deviations`, or with the `scale` and `df` of its t
// distribution (Barnard and Rubin 1999).
function addUncertainty(model, completion) {
  const { coefficients, draws, between_imputation: between } = model;
  const { designRow, imputationSd } = completion;
  if (draws) return { ...completion, deviations: draws.map((draw) => dot(draw.map((value, index) => value - coefficients[index]), designRow)) };
  const variance = computeVariance(model.covariance_root, designRow) + imputationSd ** 2 + 1e-300;
  let inverseDf = model.inverse_df + computeVariance(model.df_root, designRow) / variance;
  if (between) {
    const fraction = Math.min(computeVariance(between.root, designRow) / variance, 0.999);
    inverseDf = (inverseDf * (1 + 3 * inverseDf)) / (1 + inverseDf) / (1 - fraction) + fraction ** 2 / (between.count - 1);
  }
  return { ...completion, scale: Math.sqrt(variance), df: 1 / inverseDf };
}

function computeProbabilityAbove(model, { linearPredictor, scale, df, deviations, imputationSd }, threshold) {
  if (!deviations) {
    // The sign comes from the prediction, because the link may decrease. A threshold outside the
    // link's domain is infinitely distant.
    const distance = Math.abs(linearPredictor - applyLink(model, threshold));
    const t = Number.isNaN(distance) ? Infinity : distance / scale;
    return computeStudentCdf(applyInverseLink(model, linearPredictor) < threshold ? -t : t, df);
  }
  // Python stores these predictions in single precision.
  const isAtThreshold = (deviation, index) => {
    const noise = imputationSd ? imputationSd * model.imputer.normals[index] : 0;
    return Math.fround(applyInverseLink(model, linearPredictor + deviation + noise)) >= Math.fround(threshold);
  };
  return deviations.filter(isAtThreshold).length / deviations.length;
}

function computeHalfWidths({ scale, df, deviations, imputationSd }, level) {
  if (!deviations) return Array(2).fill(computeStudentQuantile(level, df) * scale);
  const z = computeNormalQuantile((1 + level) / 2);
  return computeBootstrapHalfWidths(deviations, level).map((halfWidth) => Math.hypot(halfWidth, z * imputationSd));
}

// Return limits that enclose the estimate and the intervals of the plausible completions.
function computeInterval(model, completions, estimate, level) {
  const halfWidths = completions.map((completion) => computeHalfWidths(completion, level));
  const omitted = (model.imputer?.omitted_fraction ?? 0) * (1 - level);
  const limits = [-1, 1].map((sign, side) => {
    const candidates = completions.map(({ linearPredictor, probability }, index) => ({ probability, limit: linearPredictor + sign * halfWidths[index][side] }));
    let total = 0;
    const { limit } = candidates.sort((a, b) => sign * (b.limit - a.limit)).find(({ probability }) => (total += probability) > omitted);
    return applyInverseLink(model, limit);
  });
  return [Math.min(...limits, estimate), Math.max(...limits, estimate)];
}

const getNames = (variables) => variables.map(({ name }) => name);
const isOutOfRange = (value, [minimum, maximum]) =>
  value !== null && (isBelow(value, minimum, COMPARISON_TOLERANCE) || isAbove(value, maximum, COMPARISON_TOLERANCE));

// Return one patient's checked values. In `inputs` and in the result, null is a missing value.
function readValues({ variables, fixed }, inputs) {
  const supplied = new Map([...inputs, ...fixed]);
  const values = new Map(variables.map(({ name }) => [name, supplied.get(name)]));
  const missing = variables.filter(({ name }) => values.get(name) === null);
  const hasObservedPredictor = variables.some((variable) => variable.is_predictor && !missing.includes(variable));
  const required = missing.filter(({ placeholder }) => placeholder === null || !hasObservedPredictor);
  if (required.length) throw new NoEstimateError("needs", getNames(required));
  const extrapolated = variables.filter(({ name, range }) => range && isOutOfRange(values.get(name), range));
  const unmatched = variables.filter(({ name, levels }) => levels.length && values.get(name) !== null && findLevel(levels, values.get(name)) < 0);
  if (unmatched.length) throw new NoEstimateError("undefined", getNames(unmatched));
  return { values, extrapolated: getNames(extrapolated), imputed: getNames(missing) };
}

function computeMeanPrediction(model, { linearPredictor, imputationSd, meanPrediction }) {
  if (model.stack) return meanPrediction;
  if (!imputationSd) return applyInverseLink(model, linearPredictor);
  const { nodes, weights } = model.imputer;
  return dot(weights, nodes.map((node) => applyInverseLink(model, linearPredictor + imputationSd * node)));
}

// Return the completions from which intervals are computed. The form does not ask for the
// predictors that selection dropped, so they are missing in the full model.
function listUncertainCompletions({ full_model: full, ...model }, values, completions) {
  if (!full) return completions.map((completion) => addUncertainty(model, completion));
  const candidates = new Map(full.variables.map(({ name }) => [name, values.get(name) ?? null]));
  return listCompletions(full, candidates).map((completion) => addUncertainty(full, completion));
}

// Return the estimate, its intervals at the clinician's and the patient's `levels`, and the
// probability above the threshold. A value that the model cannot give is NaN.
function predictRow(model, inputs, levels) {
  const { values, extrapolated, imputed } = readValues(model, inputs);
  const completions = listCompletions(model, values);
  const estimate = averageCompletions(completions, (completion) => computeMeanPrediction(model, completion));
  const isFinite = [estimate, ...completions.map((completion) => completion.linearPredictor)].every(Number.isFinite);
  if (!isFinite || model.clipped_estimates.includes(estimate)) throw new NoEstimateError("undefined", getNames(model.variables));
  const result = { estimate, lower: NaN, upper: NaN, patientLower: NaN, patientUpper: NaN, probabilityAbove: NaN, extrapolated, imputed };
  if (!model.covariance_root && !model.draws && !model.full_model) return result;
  const uncertain = listUncertainCompletions(model, values, completions);
  [result.lower, result.upper] = computeInterval(model, uncertain, estimate, levels.clinician);
  [result.patientLower, result.patientUpper] = computeInterval(model, uncertain, estimate, levels.patient);
  const { threshold } = model.config;
  if (threshold !== null) result.probabilityAbove = averageCompletions(uncertain, (item) => computeProbabilityAbove(model, item, threshold));
  return result;
}
