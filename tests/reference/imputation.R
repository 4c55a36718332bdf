# Run from the repository's root: Rscript tests/reference/imputation.R
suppressMessages({library(jsonlite); library(mice)})

d <- read.csv("data/gbsg.csv")[seq(1, 686, 11), c("status", "age", "size", "nodes")]
d$size[seq(1, nrow(d), 3)] <- NA
copies <- mice(d, 5, printFlag = FALSE, seed = 1)

# A logistic model has no estimated scale, so its complete-data degrees of freedom are infinite.
summarise <- function(fits, dfcom) {
  pooled <- pool(fits, dfcom = dfcom)
  table <- summary(pooled, conf.int = TRUE)
  list(estimate = table$estimate, se = table$std.error, df = table$df, p = table$p.value,
       lower = table[["2.5 %"]], upper = table[["97.5 %"]], fmi = pooled$pooled$fmi)
}
logistic <- with(copies, glm(status ~ size * nodes, binomial, control = list(epsilon = 1e-13)))
null <- with(copies, glm(status ~ nodes, binomial))
d1 <- mitml::testModels(logistic$analyses, null$analyses, method = "D1")$test

out <- list(
  imputed = t(as.matrix(copies$imp$size)),
  binomial = summarise(logistic, 1e12),
  gaussian = summarise(with(copies, lm(age ~ size * nodes)), nrow(d) - 4),
  d1 = list(f = d1[1], denominator_df = d1[3], p = d1[4]),
  versions = list(R = R.version.string, mice = format(packageVersion("mice")),
                  mitml = format(packageVersion("mitml"))))
write_json(out, "tests/reference/imputation.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
