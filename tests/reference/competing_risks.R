# Cause-specific and Fine-Gray models on mgus2, whose times are whole months, so ties are heavy.
# Run from the repository's root.
suppressMessages({library(survival); library(riskRegression); library(prodlim); library(cmprsk)})
d <- read.csv("data/mgus2.csv")
d$months <- ifelse(d$pstat == 1, d$ptime, d$futime)
d$cause <- ifelse(d$pstat == 1, 1, 2 * d$death)
d$three <- ifelse(d$cause == 2 & d$id %% 2 == 0, 3, d$cause)
d$untied <- d$months + d$id / 2000
d$centre <- d$id %% 40
d <- d[!is.na(d$mspike), ]
times <- c(12, 60, 240)
fit_causes <- function(formula) {
  fit <- CSC(formula, d)
  list(coef = unname(unlist(lapply(fit$models, coef))),
       se = unname(unlist(lapply(fit$models, function(m) sqrt(diag(vcov(m)))))),
       loglik = sum(sapply(fit$models, function(m) m$loglik[2])),
       zph = unname(unlist(lapply(fit$models, function(m) cox.zph(m)$table[, "chisq"]))),
       risk = lapply(seq_along(fit$models), function(k) unname(predictRisk(fit, d[1:8, ], times, cause = k))))
}
x <- model.matrix(~ age + sex + mspike, d)[, -1]
fit_subdistribution <- function(time, cause) {
  fit <- crr(time, d$cause, x, failcode = cause, gtol = 1e-12, maxiter = 50)
  curves <- predict(fit, x[1:8, ])
  list(coef = unname(fit$coef), se = sqrt(diag(fit$var)),
       risk = t(unname(curves[findInterval(times, curves[, 1]), -1])))
}
stacked <- coxph(Surv(months, factor(cause)) ~ age + sex + mspike, d, id = id, cluster = centre, ties = "efron")
out <- list(
  cause_specific = fit_causes(Hist(months, cause) ~ age + sex + mspike),
  three_causes = fit_causes(Hist(months, three) ~ age + sex + mspike),
  untied = fit_causes(Hist(untied, cause) ~ age + sex + mspike),
  cluster_covariance = unname(vcov(stacked)),
  fine_gray = fit_subdistribution(d$months, 1),
  fine_gray_death = fit_subdistribution(d$months, 2),
  fine_gray_untied = fit_subdistribution(d$untied, 1))
jsonlite::write_json(out, "tests/reference/competing_risks.json", digits = NA, auto_unbox = TRUE)
