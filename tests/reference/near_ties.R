# Writes near_ties.json: survival's results for times that are exit age less entry age.
# Run from the repository's root.
library(survival)

index <- 0:119
entry <- (400 + (index * 17) %% 310) / 10
exit <- (400 + (index * 17) %% 310 + c(11, 23, 50, 7, 34)[index %% 5 + 1]) / 10
data <- data.frame(
  time = exit - entry, dead = as.integer(index %% 4 != 0),
  x = ((index * 7) %% 11 - index %% 5 * 3) / 10 # exact ties, since R does not merge predictions
)
fit <- coxph(Surv(time, dead) ~ x, data)
horizons <- c(0.7, 1.1, 2.3, 3.4, 5)
# survfit ties the times, but looks up a horizon exactly, so it is read just after each.
after <- horizons + 1e-9
curve <- summary(survfit(fit, data.frame(x = 0)), times = after, extend = TRUE)
kaplan_meier <- summary(survfit(Surv(time, dead) ~ 1, data), times = after, extend = TRUE)
values <- list(
  coefficient = coef(fit), se = sqrt(vcov(fit)), risk = 1 - curve$surv,
  kaplan_meier = 1 - kaplan_meier$surv,
  harrell_c = concordance(fit, ymax = after[3])$concordance,
  uno_c = concordance(fit, ymax = after[3], timewt = "n/G2")$concordance,
  zph = cox.zph(fit)$table[1, 1]
)
numbers <- sapply(values, function(v) paste(sprintf("%.15g", v), collapse = ", "))
entries <- paste0('"', names(values), '": [', numbers, "]", collapse = ",\n ")
writeLines(paste0("{", entries, "}"), "tests/reference/near_ties.json")
