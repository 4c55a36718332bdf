# Prints the values in tests/variance/test_estimators.py.
y <- c(1, 4, 2, 8, 5, 7, 3)
x <- c(0, 1, 0, 3, 1, 2, 2)
w <- c(1, 2, 1, 3, 1, 2, 2)
fit <- lm(y ~ x, weights = w)
print(c(sandwich::vcovCL(fit, c(0, 0, 1, 1, 2, 2, 3), type = "HC0")), digits = 12)
print(c(sandwich::vcovHC(fit, type = "HC0")), digits = 12)
