# Usage: Rscript normal_means.R PACKAGE GIVEN OUT
# GIVEN holds doubles: the estimates, then their standard errors.
# OUT gets the seconds, the log likelihood, and the posterior means, sds and any false sign rates.

fits <- list(
  # Normal components and no penalty on the null's weight: the model that bayesreg fits.
  ashr = function(y, se) {
    wanted <- c("loglik", "PosteriorMean", "PosteriorSD", "lfsr")
    fit <- ashr::ash(y, se, mixcompdist = "normal", outputlevel = wanted)
    c(fit$loglik, fit$result$PosteriorMean, fit$result$PosteriorSD, fit$result$lfsr)
  },
  mixsqp = function(y, se) {
    atoms <- seq(min(y), max(y), length.out = 100)
    likelihood <- vapply(atoms, function(atom) dnorm(y, atom, se), y)
    weights <- mixsqp::mixsqp(likelihood, control = list(verbose = FALSE))$x
    sums <- likelihood %*% (weights * cbind(1, atoms, atoms^2))
    centre <- sums[, 2] / sums[, 1]
    c(sum(log(sums[, 1])), centre, sqrt(pmax(sums[, 3] / sums[, 1] - centre^2, 0)))
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
invisible(lapply(c(package, "irlba", "Matrix"), loadNamespace))
given <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8), ncol = 2)
set.seed(1)
seconds <- system.time(answer <- fits[[package]](given[, 1], given[, 2]))[["elapsed"]]
writeBin(c(seconds, answer), arguments[3])
cat(sprintf("R %s\n%s %s\n", getRversion(), package, packageVersion(package)))
