# Reference values for tests/core/test_operators.py. Run from the repository root.
library(jsonlite)
set.seed(1)
d <- data.frame(
  a = c(1, 2, 3, 0, 2, 1, 3, 2), b = c(2, 2, 1, 3, 0, 1, 2, 3), c = c(3, 1, 2, 1, 2, 0, 2, 2),
  d = c(1, 3, 0, 2, 2, 1, 1, 3)
)
binary <- c("+", "-", "*", "/", "^", "**", "<", "<=", ">", ">=", "==", "!=", "&", "|", "%in%")
unary <- c("", "-", "+", "!")

# Operands joined by operators. The right operand of %in% is a list of constants.
join_operands <- function(operators, prefixes) {
  operands <- paste0(prefixes, names(d)[seq_along(prefixes)])
  operands[c(FALSE, operators == "%in%")] <- "c(1, 2)"
  operators[c(FALSE, head(operators, -1) == "%in%") & operators %in% c("^", "**")] <- "*"
  paste(c(rbind(operands, c(operators, ""))), collapse = " ") |> trimws()
}
expand_rows <- function(...) asplit(as.matrix(expand.grid(..., stringsAsFactors = FALSE)), 1)
expressions <- unique(c(
  sapply(expand_rows(binary, unary, unary), \(x) join_operands(x[1], x[2:3])),
  sapply(expand_rows(binary, binary), \(x) join_operands(x, rep("", 3))),
  unlist(lapply(list(c("-", "", ""), c("", "-", ""), c("!", "", ""), c("", "!", "")), \(prefixes) {
    sapply(expand_rows(binary, binary), \(x) join_operands(x, prefixes))
  })),
  replicate(500, join_operands(sample(binary, 3, TRUE), sample(unary, 4, TRUE, c(6, 2, 1, 2)))),
  "a * (b + c) %in% c(3)", "a * abs(b - c) %in% c(1)", "a - -b^2 %in% c(-4)", "!!a", "--a",
  "ifelse(a + b %in% c(2) > 2, c * !d, 2 * a %in% c(1))", "a %in% c(1, 2) %in% c(0) * 2"
))
# R has no chained comparisons: their value is null. NaN and infinity are written as text.
evaluate_text <- function(text) {
  tryCatch(as.numeric(eval(str2lang(text), d)), error = \(e) NULL)
}

# The operators that join terms.
joining <- c("+", "-", "*", "/", ":")
pairs <- expand_rows(joining, joining)
formulas <- unique(c(
  sapply(pairs, \(x) sprintf("a %s b %s c", x[1], x[2])),
  sapply(pairs, \(x) sprintf("(a %s b) %s c", x[1], x[2])),
  sapply(pairs, \(x) sprintf("a %s (b %s c)", x[1], x[2])),
  sapply(pairs, \(x) sprintf("a * b %s a %s b", x[1], x[2])),
  sapply(pairs, \(x) sprintf("(a + b) %s (b + c) %s d", x[1], x[2])),
  sapply(pairs, \(x) sprintf("d %s (a + b + c)^2 %s a", x[1], x[2])),
  sapply(expand_rows(joining, joining, joining), \(x) sprintf("a %s b %s c %s d", x[1], x[2], x[3])),
  "a - 1", "a + 0", "0 + a", "-1 + a", "a - 0", "a - 1 + 1", "0 + a + 1", "1 + a - 1", "+a",
  "a + -1", "a + (-1)", "(a - 1) + b", "a - (0 + b)", "0 + a - (b - 1)", "0 + (a + b)^2",
  "-a + b", "-a * b + c", "a + -b", "a + b + -b", "a + (b - 1)", "a + (0 + b)", "a - (b - 1)",
  "(a + b - 1) * c", "c * (a + b - 1)", "(a + b + 0)^2", "(a + b + c)^3", "(a * b + c)**2",
  "a + (b > 1)", "a + !b", "a + b %in% a", "a + b > 1", "!a + b", "a + (b + c == 2)", "a:b > 1"
))
describe_terms <- function(text) {
  parsed <- terms(as.formula(paste("y ~", text)))
  list(terms = I(attr(parsed, "term.labels")), intercept = attr(parsed, "intercept") == 1)
}

encode_lines <- function(texts, compute) {
  values <- sapply(texts, \(x) toJSON(compute(x), digits = NA, auto_unbox = TRUE, null = "null"))
  paste0('"', texts, '": ', values, collapse = ",\n")
}
writeLines(c(
  sprintf('{"version": "%s",', R.version.string),
  sprintf('"data": %s,', toJSON(d, dataframe = "columns")),
  '"expressions": {', encode_lines(expressions, evaluate_text), "},",
  '"formulas": {', encode_lines(formulas, describe_terms), "}}"
), "tests/reference/operators.json")
