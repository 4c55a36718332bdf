# Reference values for tests/utility. Run from the repository root.
suppressMessages({
  library(pROC); library(metafor); library(survival); library(survey)
  library(riskRegression); library(jsonlite)
})
out <- list()

# Wilms tumour, with three risk scores whose coefficients are fixed (and heavily tied).
d <- read.csv("data/nwtco.csv")
d$a <- plogis(-2.6 + 0.35 * d$stage)
d$b <- plogis(-4.6 + 0.35 * d$stage + 1.7 * d$histol)
d$c <- plogis(-4.9 + 0.3 * d$stage + 1.8 * d$histol + 0.008 * d$age)
# Some equal risks differ by rounding error, which pROC and order() would take for an order.
d$c <- signif(d$c, 12)
d$w <- 1 + d$seqno %% 4
curves <- lapply(d[c("a", "b", "c")], function(r) roc(d$rel, r, direction = "<", quiet = TRUE))
out$delong <- lapply(curves[-1], function(r) {
  test <- roc.test(r, curves$a, method = "delong")
  c(-diff(as.numeric(test$estimate)), as.numeric(test$conf.int), test$p.value)
})
v <- outer(1:3, 1:3, Vectorize(function(i, j) if (i == j) var(curves[[i]]) else cov(curves[[i]], curves[[j]])))
contrast <- cbind(-1, diag(2))
gap <- contrast %*% sapply(curves, function(r) as.numeric(r$auc))
out$joint <- drop(t(gap) %*% solve(contrast %*% v %*% t(contrast), gap))
s <- Score(list(a = d$a, c = d$c), rel ~ 1, d, metrics = "brier", null.model = FALSE)
out$brier <- as.list(s$Brier$contrasts[1, c("delta.Brier", "se")])
small <- glm(rel ~ stage, binomial, d, control = list(epsilon = 1e-14))
large <- update(small, . ~ . + histol + age)
out$likelihood_ratio <- as.numeric(anova(small, large, test = "LRT")[2, c("Deviance", "Df", "Pr(>Chi)")])
out$ppv <- prop.test(sum(d$rel[d$c >= 0.2]), sum(d$c >= 0.2), correct = FALSE)$conf.int[1:2]
# Events first among tied risks, so that the isotonic fit gives ties one value.
o <- order(d$c, -d$rel)
out$recalibrated_brier <- mean((d$rel[o] - isoreg(d$rel[o])$yf)^2)
design <- svydesign(~1, weights = ~w, data = transform(d, nb = (c >= 0.2) * (rel - (1 - rel) / 4)))
m <- svymean(~nb, design)
out$sampled_benefit <- c(coef(m), SE(m) * sqrt(1 - 1 / nrow(d)))

# Rotterdam: recurrence within five years, with death as a competing event and times in months.
r <- read.csv("data/rotterdam.csv")
r$time <- ceiling(r$rtime / 30)
r$cause <- ifelse(r$recur == 1, 1, 2 * r$death)
r$old <- plogis(-1 + 0.15 * pmin(r$nodes, 15))
r$new <- plogis(-2.4 + 0.17 * pmin(r$nodes, 15) + 0.5 * r$grade)
incidence <- function(rows) {
  summary(survfit(Surv(time, factor(cause, 0:2)) ~ 1, r[rows, ]), times = 60)$pstate[, 2]
}
out$competing_benefit <- sapply(c(0.25, 0.4, 0.6), function(t) {
  risk <- incidence(r$new >= t)
  mean(r$new >= t) * (risk - (1 - risk) * t / (1 - t))
})
move <- sign(findInterval(r$new, c(0.28, 0.5)) - findInterval(r$old, c(0.28, 0.5)))
up <- incidence(move > 0); down <- incidence(move < 0); all <- incidence(TRUE)
out$competing_nri <- c(
  (up * mean(move > 0) - down * mean(move < 0)) / all,
  ((1 - down) * mean(move < 0) - (1 - up) * mean(move > 0)) / (1 - all)
)
s <- Score(list(old = r$old, new = r$new), Hist(time, cause) ~ 1, r, times = 60.5, cause = 1, null.model = FALSE)
out$competing_auc <- as.list(s$AUC$contrasts[1, c("delta.AUC", "se")])
out$competing_brier <- as.list(s$Brier$contrasts[1, c("delta.Brier", "se")])
fits <- lapply(c(~grade, ~ grade + age + meno), function(f) coxph(update(f, Surv(time, recur) ~ .), r))
out$cox_likelihood_ratio <- as.numeric(anova(fits[[1]], fits[[2]])[2, -1])

# Pooling, with and without heterogeneity.
sets <- list(
  list(y = c(0.1, 0.9, -0.3, 0.45, 1.4, 0.2), v = c(0.04, 0.09, 0.02, 0.15, 0.3, 0.01)),
  list(y = c(0.5, 0.55, 0.42, 0.61), v = c(0.05, 0.03, 0.08, 0.02))
)
out$pooled <- lapply(sets, function(s) {
  fit <- rma(s$y, s$v, method = "REML", test = "knha", control = list(threshold = 1e-12))
  p <- predict(fit)
  c(s, list(found = c(p$pred, p$ci.lb, p$ci.ub, p$pi.lb, p$pi.ub, sqrt(fit$tau2), fit$I2 / 100, fit$QEp)))
})

used <- c("pROC", "metafor", "survival", "survey", "riskRegression")
out$versions <- c(R = R.version.string, sapply(used, function(p) list(format(packageVersion(p)))))
write_json(out, "tests/reference/utility.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
