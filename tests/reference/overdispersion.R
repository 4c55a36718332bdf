# The robust covariance of overdispersed counts. Run from the repository's root.
suppressMessages(library(sandwich))
medpar <- read.csv("data/medpar.csv")
fit <- glm(los ~ factor(type) + hmo + age80, quasipoisson, medpar,
           control = glm.control(epsilon = 1e-14, maxit = 100))
out <- list(quasi = unname(vcov(fit)), hc3 = unname(vcovHC(fit, "HC3")),
            dispersion = summary(fit)$dispersion,
            versions = list(base = as.character(getRversion()),
                            sandwich = as.character(packageVersion("sandwich"))))
jsonlite::write_json(out, "tests/reference/overdispersion.json", digits = NA, auto_unbox = TRUE)
