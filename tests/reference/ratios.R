# Odds ratios inside interactions, by rms::contrast. Run from the root of the repository.
library(rms)
d <- read.csv("data/rotterdam.csv", stringsAsFactors = TRUE)
d$meno <- factor(d$meno)
fit <- lrm(death ~ rcs(age, 4) * meno + nodes * size, d, eps = 1e-12)
compare <- function(a, b) {
  held <- list(age = median(d$age), meno = "0", nodes = median(d$nodes), size = "<=20")
  result <- contrast(fit, modifyList(held, a), modifyList(held, b))
  list(log_ratio = unname(result$Contrast), se = unname(result$SE))
}
values <- list(
  "C(meno)[T.1]" = compare(list(meno = "1"), list(meno = "0")),
  "size[T.>50]" = compare(list(size = ">50"), list(size = "<=20")),
  "nodes" = compare(list(nodes = 2), list(nodes = 1))
)
jsonlite::write_json(values, "tests/reference/ratios.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
