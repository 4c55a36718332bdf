# Fits with one gross outlier, and risk ratios. Run from the repository's root.
suppressMessages({library(sandwich); library(survival); library(logistf)})
gbsg <- read.csv("data/gbsg.csv")
control <- glm.control(epsilon = 1e-14, maxit = 200)
describe_fit <- function(fit, covariance = vcov(fit)) {
  list(coef = unname(coef(fit)), se = unname(sqrt(diag(covariance))))
}
set_nodes <- function(row, value) { gbsg$nodes[row] <- value; gbsg }
event <- which.max(gbsg$status)
non_event <- which.min(gbsg$status)
first_event <- which.min(ifelse(gbsg$status == 1, gbsg$rfstime, Inf))
formula <- status ~ age + nodes

# A patient who is predicted perfectly adds nothing to the likelihood, so R fits the others.
out <- list(
  binomial = describe_fit(glm(formula, binomial, gbsg[-event, ], control = control)),
  poisson = describe_fit(glm(formula, poisson, gbsg[-non_event, ], control = control)),
  cox = describe_fit(coxph(Surv(rfstime, status) ~ age + nodes, gbsg[-first_event, ])),
  contradicted = describe_fit(glm(formula, binomial, set_nodes(non_event, 9999), control = control)),
  firth = describe_fit(logistf(formula, gbsg[-event, ], pl = FALSE,
                               control = logistf.control(xconv = 1e-10, gconv = 1e-10)))
)
ratio <- glm(status ~ hormon + age + size, poisson, gbsg, control = control)
out$risk_ratio <- describe_fit(ratio, vcovHC(ratio, "HC0"))
out$versions <- sapply(c("base", "sandwich", "survival", "logistf"),
                       function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(out, "tests/reference/outliers.json", digits = NA, auto_unbox = TRUE)
