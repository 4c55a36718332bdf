# Run from the repository's root: Rscript tests/reference/mixed_pooling.R
suppressMessages({library(jsonlite); library(lme4); library(metafor); library(survival)})

# Deaths in the 54 hospitals of medpar, under a fixed equation.
d <- read.csv("data/medpar.csv")
d$lp <- 0.2 + 0.7 * d$age80 + 0.5 * (d$type > 1) - 0.6 * log(d$los)
log_sizes <- log2(table(d$provnum))
d$size <- as.numeric((log_sizes - mean(log_sizes))[as.character(d$provnum)])
fit <- glmer(died ~ size + offset(lp) + (1 | provnum), d, binomial, nAGQ = 15)
out <- list(intercept = list(
  estimate = fixef(fit)[[1]], se = sqrt(vcov(fit)[1, 1]), size_effect = fixef(fit)[[2]]))

# O/E from each hospital's counts, divided by their binomial dispersion.
p <- plogis(d$lp + coef(glm(died ~ offset(lp), binomial, d)))
h <- aggregate(cbind(o = died, e = plogis(lp), m = p, v = p * (1 - p)) ~ provnum + size, d, sum)
fit <- glmer(o ~ size + offset(log(e)) + (1 | provnum), h, poisson, weights = m / v, nAGQ = 15)
out$oe_ratio <- exp(fixef(fit)[[1]])

# A random slope, and the slopes that are common to all groups if they do not vary.
d$x <- d$lp - ave(d$lp, d$provnum)
fit <- glmer(died ~ x * size + (1 | provnum) + (0 + x | provnum), d, binomial)
out$slope <- list(estimate = fixef(fit)[["x"]], se = sqrt(vcov(fit)["x", "x"]))
g <- read.csv("data/gbsg.csv")
g$lp <- -1 + 0.5 * log(g$nodes) - 0.3 * g$hormon
out$cox_slope <- coef(coxph(Surv(pmin(rfstime, 1500), status * (rfstime <= 1500)) ~ lp + strata(meno), g))[[1]]

y <- c(0.1, 0.9, -0.3, 0.45, 1.4, 0.2, 0.7)
v <- c(0.04, 0.09, 0.02, 0.15, 0.3, 0.01, 0.2)
x <- c(0.5, -0.5, 1, -1, -2, 3, -1)
fit <- rma(y, v, mods = ~x, test = "adhoc", control = list(threshold = 1e-12))
out$regression <- list(y = y, v = v, x = x, mean = fit$b[1], slope = fit$b[2], p = fit$pval[2])

out$lung <- as.list(na.omit(lung[c("inst", "time", "status", "age", "sex")]))
out$versions <- c(R = R.version.string, sapply(c("lme4", "metafor", "survival"), function(p) list(format(packageVersion(p)))))
write_json(out, "tests/reference/mixed_pooling.json", digits = NA, auto_unbox = TRUE)
