# Generalised linear models with other families and links. Run from the repository's root.
suppressMessages({library(MASS); library(sandwich)})
tight <- glm.control(epsilon = 1e-15, maxit = 500)
cohorts <- list(nwtco = read.csv("data/nwtco.csv"), medpar = read.csv("data/medpar.csv"))
cohorts$nwtco$stage <- factor(cohorts$nwtco$stage)
cohorts$medpar$type <- factor(cohorts$medpar$type)
relapse <- "rel ~ stage + histol + age"; stay <- "los ~ type + hmo + age80"
tweedie <- quasi(link = "log", variance = list(
  name = "mu^1.5", varfun = function(mu) mu^1.5, validmu = function(mu) all(mu > 0),
  dev.resids = function(y, mu, wt) 4 * wt * (sqrt(y) - sqrt(mu))^2 / sqrt(mu),
  initialize = expression(mustart <- y)))
# glm stops on the deviance, which is flat near the maximum, so each fit is restarted.
converge <- function(formula, family, data) {
  width <- ncol(model.matrix(as.formula(formula), data))
  y <- model.response(model.frame(as.formula(formula), data))
  start <- c(family$linkfun(if (is.matrix(y)) 0.1 else mean(y)), rep(0, width - 1))
  if (family$link == "cauchit") start <- coef(glm(as.formula(formula), binomial, data))
  for (i in 1:30) {
    fit <- suppressWarnings(glm(as.formula(formula), family, data, start = start, control = tight))
    start <- coef(fit)
  }
  fit
}
describe <- function(fit, cohort, formula, family, link, dispersion = NULL) {
  data <- cohorts[[cohort]]
  p <- predict(fit, data[seq(1, nrow(data), 150), ], type = "response")
  list(cohort = cohort, formula = formula, family = family, link = link, coef = unname(coef(fit)),
       se = unname(sqrt(diag(summary(fit, dispersion = dispersion)$cov.scaled))),
       prediction = unname(p), scale = summary(fit)$dispersion)
}
case <- function(cohort, formula, r_family, family, link, dispersion = NULL)
  describe(converge(formula, r_family, cohorts[[cohort]]), cohort, formula, family, link, dispersion)
out <- list(cases = list(
  case("nwtco", relapse, binomial("probit"), "binomial", "probit"),
  case("nwtco", relapse, binomial("cloglog"), "binomial", "cloglog"),
  case("nwtco", relapse, binomial("cauchit"), "binomial", "cauchy"),
  case("medpar", "died ~ type + hmo + age80", binomial("log"), "binomial", "log"),
  case("medpar", "died ~ type + hmo + age80", binomial("identity"), "binomial", "identity"),
  case("medpar", stay, poisson("sqrt"), "poisson", "sqrt"),
  case("medpar", stay, poisson("identity"), "poisson", "identity"),
  case("medpar", stay, Gamma("inverse"), "gamma", "inverse"),
  case("medpar", stay, Gamma("log"), "gamma", "log"),
  case("nwtco", "edrel ~ stage + histol + age", Gamma("identity"), "gamma", "identity"),
  case("medpar", stay, gaussian("log"), "gaussian", "log"),
  case("medpar", stay, gaussian("inverse"), "gaussian", "inverse"),
  case("medpar", stay, inverse.gaussian(), "inverse_gaussian", "inverse_squared"),
  case("medpar", stay, inverse.gaussian("log"), "inverse_gaussian", "log"),
  case("medpar", stay, tweedie, "tweedie", "log")))
medpar <- cohorts$medpar
fit <- suppressWarnings(glm.nb(as.formula(stay), medpar, control = tight))
out$cases <- c(out$cases, list(describe(fit, "medpar", stay, "negative_binomial", "log")))
out$theta <- fit$theta
out$nb_likelihood_ratio <- fit$twologlik -
  suppressWarnings(glm.nb(los ~ type, medpar, control = tight))$twologlik
fixed <- converge(stay, negative.binomial(2), medpar)
out$fixed_alpha <- describe(fixed, "medpar", stay, "negative_binomial", "log", dispersion = 1)
gamma <- converge(stay, Gamma("log"), medpar)
out$gamma_f_test <- anova(converge("los ~ type", Gamma("log"), medpar), gamma, test = "F")[2, "Pr(>F)"]
medpar$w <- 1 + medpar$white
out$gamma_sandwich <- unname(sqrt(diag(sandwich(
  glm(as.formula(stay), Gamma("log"), medpar, weights = w, control = tight)))))
# Recalibration on the model's own link.
nwtco <- cohorts$nwtco; new <- nwtco[nwtco$study == 4, ]
new$lp <- predict(converge(relapse, binomial("probit"), nwtco[nwtco$study == 3, ]), new)
out$probit_intercept <- unname(coef(converge("rel ~ offset(lp)", binomial("probit"), new)))
out$probit_slope <- unname(coef(converge("rel ~ lp", binomial("probit"), new)))
groups <- aggregate(cbind(events = rel, n = 1) ~ stage + histol, nwtco, sum)
fit <- glm(cbind(events, n - events) ~ stage + histol, binomial, groups, control = tight)
out$grouped <- list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
out$versions <- sapply(c("base", "MASS", "sandwich"),
                       function(p) as.character(packageVersion(p)), simplify = FALSE)
jsonlite::write_json(out, "tests/reference/families.json", digits = NA, auto_unbox = TRUE)
