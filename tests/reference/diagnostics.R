# Likelihoods, intervals, residuals and influence. Run from the repository's root.
suppressMessages({library(MASS); library(survival)})
gbsg <- read.csv("data/gbsg.csv")
gbsg$months <- ceiling(gbsg$rfstime / 30)
gbsg$w <- 1 + gbsg$pid %% 3
gbsg$negative <- 1 + gbsg$size %% 7
control <- glm.control(epsilon = 1e-14, maxit = 200)
first_rows <- function(values) unname(values[1:12])
get_df <- function(fit) {
  is_scaled <- inherits(fit, "glm") && family(fit)$family %in% c("gaussian", "Gamma", "inverse.gaussian")
  if (is_scaled) df.residual(fit) else Inf
}
describe <- function(fit) list(
  llf = as.numeric(logLik(fit)), aic = AIC(fit), bse = unname(sqrt(diag(vcov(fit)))),
  conf_int = unname(coef(fit) + sqrt(diag(vcov(fit))) %o% qt(c(0.05, 0.95), get_df(fit))),
  resid_deviance = first_rows(residuals(fit, "deviance")))
describe_glm <- function(fit) c(describe(fit), list(
  pvalues = unname(coef(summary(fit))[, 4]),
  resid_response = first_rows(residuals(fit, "response")),
  resid_pearson = first_rows(residuals(fit, "pearson")),
  leverage = first_rows(hatvalues(fit)), cooks_distance = first_rows(cooks.distance(fit)),
  standardised_residual = first_rows(rstandard(fit, type = "pearson"))))
fit_glm <- function(formula, family) describe_glm(glm(formula, family, gbsg, control = control))
describe_cox <- function(fit, weights = 1) {
  score <- residuals(fit, "score") * weights
  variance <- if (is.null(fit$naive.var)) fit$var else fit$naive.var
  c(describe(fit), list(martingale_residuals = first_rows(residuals(fit, "martingale")),
                        cooks_distance = first_rows(rowMeans(score %*% variance * score))))
}
scaled <- gbsg$w / mean(gbsg$w)
out <- list(
  logit = fit_glm(status ~ age + factor(grade), binomial),
  probit = fit_glm(status ~ age + factor(grade), binomial("probit")),
  grouped = fit_glm(cbind(nodes, negative) ~ age + factor(grade), binomial),
  poisson = fit_glm(grade ~ age + hormon + offset(log(w) / 9), poisson),
  gaussian = fit_glm(size ~ age + factor(grade), gaussian),
  gamma = fit_glm(size ~ age + factor(grade), Gamma("log")),
  inverse_gaussian = fit_glm(size ~ age + factor(grade), inverse.gaussian("log")),
  negative_binomial = describe_glm(glm.nb(nodes ~ age + factor(grade), gbsg,
                                          control = glm.control(1e-12, 200))),
  cox = describe_cox(coxph(Surv(months, status) ~ age + factor(grade), gbsg)),
  cox_sampling = describe_cox(coxph(Surv(months, status) ~ age + factor(grade), gbsg,
                                    weights = scaled, robust = TRUE), scaled),
  versions = list(base = as.character(getRversion()),
                  survival = as.character(packageVersion("survival"))))
jsonlite::write_json(out, "tests/reference/diagnostics.json", digits = 10, auto_unbox = TRUE)
