// Predictions from several linear predictors, as StackedEquation computes them. The coefficients
// are the flattened array (column, block).

const MAX_HAZARD_STEP = 1 - 1e-15;

// Return the absolute risk of one cause with the terms of the delta method, as
// CumulativeIncidence.differentiate does.
function differentiateIncidence({ cause, centres, hazard, elapsed, variances, slopes }, linearPredictors) {
  const ratios = linearPredictors.map((value, block) => Math.exp(clip(value - centres[block], -200, 200)));
  let reached = 1;
  const intervals = hazard[0].map((_, index) => {
    let hazards = ratios.map((ratio, block) => ratio * hazard[block][index]);
    const [total, survival] = [sum(hazards) + 1e-300, reached];
    const before = elapsed?.map((rows) => dot(ratios, rows.map((row) => row[index])));
    const step = clip(before ? total - (2 * dot(hazards, before)) / total : total, 1e-100, MAX_HAZARD_STEP);
    const factor = before ? Math.exp((Math.log1p(-step) * total) / step) : 1 - step;
    if (before) hazards = hazards.map((value, block) => value * Math.exp(-Math.min(before[block], 1)));
    const share = hazards[cause] / (sum(hazards) + 1e-300);
    reached *= factor;
    return { survival, factor, share, total, step };
  });
  let risk = 0;
  const derivatives = ratios.map(() => Array(intervals.length));
  for (const [index, { survival, factor, share, total, step }] of [...intervals.entries()].reverse()) {
    const exposure = total > 1e-9 ? (1 - factor) / total : 1;
    const logSlope = step < MAX_HAZARD_STEP ? 1 / (1 - step) : 0;
    const common = survival * share * (factor * logSlope - exposure) - risk * logSlope;
    ratios.forEach((ratio, block) => (derivatives[block][index] = ratio * (common + (block === cause ? survival * exposure : 0))));
    risk += survival * (1 - factor) * share;
  }
  return {
    prediction: Math.min(risk, 1),
    gradient: derivatives.map((row, block) => dot(row, hazard[block])),
    baselineGradient: derivatives.map((row, block) => slopes[block].map((slope) => dot(row, slope))),
    baselineVariance: derivatives.map((row, block) => Math.max(dot(row.map((value) => value ** 2), variances[block]), 0)),
  };
}

const OUTPUT_FUNCTIONS = { incidence: differentiateIncidence };

// Return the covariance of the linear predictors that imputation adds, from the variance of the
// sum of each pair. It also writes the conditional means into the design row.
function imputeStackedColumns({ imputer, coefficients, covariance_root: root, stack }, row) {
  const blocks = [...Array(stack.block_count).keys()];
  const addPair = (values, a, b, add) => row.designRow.map((_, column) => add(values[column * blocks.length + a], values[column * blocks.length + b]));
  const sums = blocks.map((a) =>
    blocks.map((b) => {
      const pairRoot = root && addPair(root, a, b, (x, y) => x.map((value, index) => value + y[index]));
      return imputeColumns({ imputer, coefficients: addPair(coefficients, a, b, (x, y) => x + y), covariance_root: pairRoot }, row);
    }),
  );
  return sums.map((values, a) => values.map((value, b) => (value - (sums[a][a] + sums[b][b]) / 4) / 2));
}

// Return the mean prediction under `covariance`, by the unscented transform.
function averageOutput(predict, linearPredictors, covariance) {
  const [size, spread] = [covariance.length, Math.max(covariance.length, 3)];
  const jitter = 1e-12 * (1 + Math.max(...covariance.flat()));
  const lower = factorCholesky(covariance.map((row, index) => row.with(index, row[index] + jitter)));
  const predictShifted = (axis, sign) => predict(linearPredictors.map((value, block) => value + sign * Math.sqrt(spread) * (lower[block][axis] ?? 0)));
  const total = sum(lower.map((_, axis) => predictShifted(axis, 1) + predictShifted(axis, -1)));
  return (1 - size / spread) * predict(linearPredictors) + total / (2 * spread);
}

// Return a completion in which the link of the prediction is linear in the coefficients.
function lineariseRow(model, row) {
  const { block_count: blockCount, output, has_clusters: hasClusters } = model.stack;
  const differentiate = (values) => OUTPUT_FUNCTIONS[output.kind](output, values);
  const covariance = row.missing.length ? imputeStackedColumns(model, row) : null;
  const linearPredictors = Array.from({ length: blockCount }, (_, block) => row.offset + sum(row.designRow.map((value, column) => value * model.coefficients[column * blockCount + block])));
  const terms = differentiate(linearPredictors);
  const linearPredictor = applyLink(model, clip(terms.prediction, 1e-300, MAX_HAZARD_STEP));
  // The derivative of the inverse link, by the five-point formula.
  const computeRise = (step) => applyInverseLink(model, linearPredictor + step) - applyInverseLink(model, linearPredictor - step);
  const scale = Math.max((8 * computeRise(1e-3) - computeRise(2e-3)) / 12e-3, 1e-100);
  const gradient = terms.gradient.map((value) => value / scale);
  const sds = (terms.baselineVariance ?? []).map((value) => Math.sqrt(value) / scale);
  const imputedVariance = covariance ? Math.max(dot(gradient, covariance.map((values) => dot(values, gradient))), 0) : 0;
  return {
    linearPredictor,
    meanPrediction: covariance ? averageOutput((values) => differentiate(values).prediction, linearPredictors, covariance) : terms.prediction,
    designRow: row.designRow.flatMap((value, column) => gradient.map((slope, block) => value * slope + (terms.baselineGradient?.[block][column] ?? 0) / scale)),
    imputationSd: Math.sqrt((hasClusters ? sum(sds) ** 2 : dot(sds, sds)) + imputedVariance),
  };
}
