# Cluster and survey variances of fits, and t and F of small ones. Run from the repository's root.
suppressMessages({library(sandwich); library(survey); library(survival)})
set.seed(1)
sizes <- c(4, 30, 9, 12, 6, 22, 8, 15, 5, 11, 18, 10)
centre <- rep(seq_along(sizes), sizes)
n <- length(centre)
d <- data.frame(centre, stratum = rep(1:4, c(2, 3, 4, 3))[centre], x = round(rnorm(n), 2),
                large = as.numeric(sizes[centre] > 10), w = round(runif(n, 1, 5), 1))
lp <- 0.7 * d$x + rnorm(12, sd = 0.5)[centre]
d$y <- rbinom(n, 1, plogis(lp))
d$count <- rpois(n, exp(lp))
d$cost <- round(rgamma(n, 3, 3 / exp(lp)), 3)
d$time <- ceiling(20 * rexp(n, exp(lp)))
d$status <- rbinom(n, 1, 0.7)
tight <- glm.control(epsilon = 1e-14, maxit = 100)

families <- list(binomial = list("y", quasibinomial()), probit = list("y", quasibinomial("probit")),
                 poisson = list("count", quasipoisson()), gaussian = list("cost", gaussian()),
                 gamma = list("cost", Gamma("log")))
designs <- list(clustered = svydesign(~centre, strata = ~stratum, weights = ~w, data = d),
                unclustered = svydesign(~1, strata = ~stratum, weights = ~w, data = d))
glms <- lapply(families, function(item) {
  formula <- reformulate(c("x", "large"), item[[1]])
  fit <- glm(formula, item[[2]], d, control = tight)
  surveys <- lapply(designs, function(design) {
    fit <- svyglm(formula, design, family = item[[2]], control = tight)
    list(covariance = unname(vcov(fit)), p_values = unname(coef(summary(fit))[, 4]))
  })
  steps <- sapply(1:12, function(k) coef(fit) - coef(suppressWarnings(
    glm(formula, item[[2]], d[centre != k, ], start = coef(fit), control = list(maxit = 1)))))
  c(list(hc0 = unname(vcovCL(fit, ~centre, type = "HC0")),
         one_step = unname(tcrossprod(steps)) * 11 / 12), surveys)
})

jackknife <- as.svrepdesign(designs$clustered, "JKn", mse = TRUE)
domain <- svyglm(y ~ x, subset(designs$clustered, centre != 3), family = quasibinomial(),
                 control = tight)
joint <- regTermTest(svyglm(y ~ x + large, designs$clustered, family = quasibinomial(),
                            control = tight), ~x + large)
cox <- coxph(Surv(time, status) ~ x + large, d, cluster = centre)
survey_cox <- svycoxph(Surv(time, status) ~ x + large, designs$clustered)

small <- d[1:15, ]
new <- data.frame(x = c(-1, 0.5))
linear <- lm(cost ~ poly(x, 3), small)
gamma <- glm(cost ~ x, Gamma("log"), small, control = tight)
out <- list(
  data = d, glms = glms,
  jackknife = unname(vcovJK(lm(cost ~ x + large, d), ~centre, center = "estimate")),
  jkn = unname(vcov(svyglm(cost ~ x + large, jackknife)))[, ],
  domain = unname(vcov(domain)), joint_p_value = c(joint$p),
  cox = unname(vcov(cox)), survey_cox = unname(vcov(survey_cox)),
  linear = list(limits = unname(confint(linear)), p_values = unname(coef(summary(linear))[, 4]),
                predictions = unname(predict(linear, new, interval = "confidence")),
                overall = anova(lm(cost ~ 1, small), linear)[2, "Pr(>F)"],
                nonlinear = anova(lm(cost ~ x, small), linear)[2, "Pr(>F)"]),
  gamma = list(p_values = unname(coef(summary(gamma))[, 4]),
               overall = anova(gamma, test = "F")[2, "Pr(>F)"]),
  versions = lapply(list(base = "base", sandwich = "sandwich", survey = "survey",
                         survival = "survival"), function(name) format(packageVersion(name))))
jsonlite::write_json(out, "tests/reference/design_variance.json", digits = 12, auto_unbox = TRUE,
                     dataframe = "columns")
