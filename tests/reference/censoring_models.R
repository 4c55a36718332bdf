# Measures under a Cox model of censoring, and under clusters and survey strata.
# Run from the repository's root.
suppressMessages({library(survival); library(riskRegression); library(prodlim); library(survey)})
d <- read.csv("data/rotterdam.csv")[seq(1, 2982, 3), ]
d$risk <- plogis(-2.2 + 0.01234 * d$age + 0.12 * pmin(d$nodes, 12))
d$other <- plogis(-1.5 + 0.317 * d$grade + 0.05 * pmin(d$nodes, 12))
d$days <- d$dtime + d$pid / 4000  # without ties
d$era <- d$year - 1988; d$months <- ceiling(d$dtime / 30)
d$cause <- d$death * (2 - d$recur)
scored <- function(formula, horizon, ...) {
  s <- Score(list(a = d$risk, b = d$other), formula, d, times = horizon, cens.model = "cox",
             null.model = FALSE, ...)
  list(auc = c(s$AUC$score$AUC[1], s$AUC$score$se[1]),
       brier = c(s$Brier$score$Brier[1], s$Brier$score$se[1]),
       auc_difference = c(s$AUC$contrasts$delta.AUC, s$AUC$contrasts$se),
       brier_difference = c(s$Brier$contrasts$delta.Brier, s$Brier$contrasts$se))
}
out <- list(
  untied = scored(Surv(days, death) ~ era + nodes, 3000),
  tied = scored(Surv(months, death) ~ era + nodes, 100.5),
  competing = scored(Hist(days, cause) ~ era + nodes, 3000, cause = 1))

# The default: a Cox model of censoring before the horizon, on the log cumulative hazard.
d$score <- log(-log(1 - d$risk)); d$lost <- d$death == 0 & d$days < 3000
fit <- coxph(Surv(pmin(days, 3000), lost) ~ score, d)
w <- (1 - d$lost) * exp(predict(fit, type = "expected")); y <- d$death * (d$days <= 3000)
out$default <- list(
  log_hazard_ratio = unname(coef(fit)), oe_ratio = weighted.mean(y, w) / mean(d$risk),
  brier = weighted.mean((y - d$risk)^2, w),
  auc = concordance(y ~ d$risk, weights = w + 1e-12)$concordance)

d$unit <- d$pid %% 24; d$stratum <- d$unit %% 3; d$w <- 1 + d$pid %% 5 / 2
d$y <- d$death; d$squared <- (d$y - d$risk)^2; d$logit <- qlogis(d$risk)
d$benefit <- (d$risk >= 0.25) * (d$y - (1 - d$y) / 3)
d$gain <- (d$y - d$other)^2 - d$squared
design <- svydesign(~unit, strata = ~stratum, weights = ~w, data = d)
described <- function(x, k = 1) unname(c(coef(x)[k], SE(x)[k]))
exact <- glm.control(1e-13)
out$survey <- list(
  df = degf(design), brier = described(svymean(~squared, design)),
  oe_ratio = described(svyratio(~y, ~risk, design)),
  calibration_intercept = described(svyglm(y ~ offset(logit), design, family = quasibinomial, control = exact)),
  calibration_slope = described(svyglm(y ~ logit, design, family = quasibinomial, control = exact), 2),
  net_benefit = described(svymean(~benefit, design)),
  brier_difference = described(svymean(~gain, design)),
  sensitivity = described(svyratio(~I(y * (risk >= 0.25)), ~y, design)),
  cox_slope = described(svycoxph(Surv(pmin(days, 3000), death * (days <= 3000)) ~ score, design)))
ranked <- concordance(y ~ risk, d, cluster = unit)
out$clustered_auc <- c(ranked$concordance, sqrt(ranked$var * 24 / 23))
jsonlite::write_json(out, "tests/reference/censoring_models.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
