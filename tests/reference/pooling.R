# Run from the repository's root: Rscript tests/reference/pooling.R
suppressMessages({library(jsonlite); library(mitml); library(survival)})

# The D2 rule for chi-squares from imputed copies.
chi2 <- c(7.1, 9.8, 5.2, 12.4, 8.3)
d2 <- mitml:::.D2(chi2, 3)
out <- list(d2 = list(chi2 = chi2, df = 3, p = pf(d2$F, d2$k, d2$v, lower.tail = FALSE)))

# The test of proportional hazards with few events, and its dispersion from Schoenfeld residuals.
d <- read.csv("data/gbsg.csv")
d <- d[d$nodes > 9 & !duplicated(d$rfstime), ]
fit <- coxph(Surv(rfstime, status) ~ age + size + nodes + pgr + hormon, d, x = TRUE)
zph <- cox.zph(fit)
g <- zph$x
r <- residuals(fit, "schoenfeld")
v <- coxph.detail(fit)$imat
moment <- function(k) apply(v, 1:2, function(each) sum(each * g^k))
absorbed <- solve(moment(0), moment(1))
seen <- crossprod(r * g - r %*% absorbed)
out$hazards <- list(
  chi2 = unname(zph$table[, "chisq"]),
  dispersion = mean(diag(solve(moment(2) - moment(1) %*% absorbed, seen))))

# The limits for a new group under Jeffreys' prior, by adaptive quadrature.
limits <- function(y, v) {
  mass <- function(x) integrate(Vectorize(function(tau) {
    w <- 1 / (v + tau^2)
    mu <- weighted.mean(y, w)
    tau * sqrt(sum(w^2) * prod(w) / sum(w)) * exp(-sum(w * (y - mu)^2) / 2) *
      pnorm(x, mu, sqrt(tau^2 + 1 / sum(w)))
  }), 0, Inf, rel.tol = 1e-10)$value
  at <- function(p) uniroot(function(x) mass(x) / mass(Inf) - p, c(-20, 20), tol = 1e-10)$root
  list(y = y, v = v, limits = c(at(0.025), at(0.975)))
}
out$predictive <- list(
  limits(c(0.1, 0.9, -0.3, 0.45, 1.4, 0.2), c(0.04, 0.09, 0.02, 0.15, 0.3, 0.01)),
  limits(c(0.5, 0.55, 0.42), c(0.05, 0.03, 0.08)))

out$versions <- c(R = R.version.string, sapply(c("mitml", "survival"), function(p) list(format(packageVersion(p)))))
write_json(out, "tests/reference/pooling.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
