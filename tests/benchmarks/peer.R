# Usage: Rscript peer.R data.csv package expression calls repeats
# Prints the best time of one call, from data frame to standard errors, and the log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
suppressPackageStartupMessages(library(arguments[2], character.only = TRUE))
d <- data.table::fread(arguments[1], data.table = FALSE)
if (arguments[2] %in% c("ordinal", "VGAM")) d$y <- ordered(d$y)
call <- str2lang(arguments[3])
calls <- as.integer(arguments[4])
best <- Inf
for (i in seq_len(as.integer(arguments[5]))) {
  seconds <- system.time(for (j in seq_len(calls)) {
    fit <- eval(call)
    errors <- sqrt(diag(as.matrix(vcov(fit))))
  })[["elapsed"]]
  best <- min(best, seconds / calls)
  if (seconds > 30) break
}
cat(sprintf("%.6f %.8f\n", best, as.numeric(logLik(fit))))
