# Usage: Rscript mixed_models.R PACKAGE TABLE OUT FORMULA FAMILY GROUP...
# OUT gets the seconds of a warm fit, and its estimates: the coefficients, each group's sds and
# correlation, and any sigma or cv.

arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
groups <- arguments[-(1:5)]
family <- arguments[5]
suppressMessages(library(package, character.only = TRUE))
data <- read.csv(arguments[2])
data[groups] <- lapply(data[groups], factor)
formula <- as.formula(arguments[4])

fit <- function() {
  if (package == "glmmTMB") {
    glmmTMB(formula, data, family = switch(family, normal = "gaussian", "negative-binomial" = "nbinom2", family))
  } else if (family == "normal") {
    lmer(formula, data)
  } else {
    glmer(formula, data, family = family)
  }
}

seconds <- c()
while (sum(seconds) < 3 && length(seconds) < 8) {
  seconds <- c(seconds, system.time(found <- fit())[["elapsed"]])
}
conditional <- function(parts) if (package == "glmmTMB") parts$cond else parts
spreads <- lapply(conditional(VarCorr(found))[groups], function(v) c(sqrt(diag(v)), attr(v, "correlation")[lower.tri(v)]))
own <- switch(family, normal = sigma(found), "negative-binomial" = sigma(found)^-0.5)
warm <- if (length(seconds) > 1) seconds[-1] else seconds
writeBin(unname(c(median(warm), conditional(fixef(found)), unlist(spreads), own)), arguments[3])
cat(sprintf("R %s\n%s %s\n", getRversion(), package, packageVersion(package)))
