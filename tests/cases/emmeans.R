# Writes emmeans.json, the values from emmeans and rms that the tests of effects hold.
# Run from the project folder.
suppressMessages({
  library(emmeans)
  library(ordinal)
  library(rms)
  library(splines)
})
contrast <- emmeans::contrast
found <- list()
keep <- function(table) {
  table <- as.data.frame(summary(table, infer = TRUE))
  at <- match("SE", names(table))
  limits <- grep("CL$", names(table))
  list(estimate = table[[at - 1]], se = table$SE, lower = table[[limits[1]]],
       upper = table[[limits[2]]], pvalue = table$p.value)
}
exact <- list(gradTol = 1e-10)

housing <- read.csv("catglm/datasets/housing.csv")
for (name in c("Sat", "Infl", "Type", "Cont")) {
  housing[[name]] <- factor(housing[[name]], unique(housing[[name]]))
}
rows <- housing[rep(seq_len(nrow(housing)), housing$Freq), ]
fit <- clm(Sat ~ Infl * Cont + Type, data = rows, control = exact)
means <- function(specs, mode, ...) emmeans(fit, specs, mode = mode, weights = "proportional", ...)

# Odds of a higher category.
latent <- means(~ Infl | Cont, "latent")
found$odds_within <- keep(contrast(latent, "trt.vs.ctrl", adjust = "none"))
found$odds_pairs <- keep(contrast(latent, "revpairwise", adjust = "tukey"))

# Every combination is set, so that only Type is averaged over.
found$means <- keep(means(~ Sat | Cont * Infl, "prob"))
score <- means(~ Infl | Cont, "mean.class")
for (adjust in c("tukey", "holm", "bonferroni", "sidak", "fdr")) {
  found[[adjust]] <- keep(contrast(score, "revpairwise", adjust = adjust))
}
found$consecutive <- keep(contrast(score, "consec", adjust = "none"))
found$second_differences <- keep(
  contrast(score, interaction = "trt.vs.ctrl", by = NULL, adjust = "none")
)
by_category <- means(~ Infl | Sat * Cont, "prob")
found$ratios <- keep(
  contrast(regrid(by_category, "log"), "trt.vs.ctrl", adjust = "none", type = "response")
)

# Averages over the rows of each subgroup, with its own mix of Type.
grid <- ref_grid(fit, mode = "mean.class")
shares <- prop.table(xtabs(~ Type + Cont, rows), 2)
cells <- grid@grid
weights <- lapply(levels(rows$Cont), function(group) {
  shares[cells$Type, group] * (cells$Cont == group) * ((cells$Infl == "High") - (cells$Infl == "Low"))
})
found$subgroups <- keep(contrast(grid, weights, adjust = "none"))

trial <- read.csv("catglm/datasets/schizophrenia.csv")
trial$arm <- factor(trial$arm, c("placebo", "drug"))
fit <- clm(ordered(score) ~ arm * bs(week, knots = 2), data = trial, control = exact)
latent <- emmeans(fit, ~ arm * week, at = list(week = c(1, 3, 6)), mode = "latent")
found$odds_by_week <- keep(contrast(latent, "trt.vs.ctrl", by = "week", adjust = "none"))
found$odds_of_week <- keep(contrast(latent, "trt.vs.ctrl", by = "arm", adjust = "none"))

trial$drug <- as.numeric(trial$arm == "drug")
fit <- orm(score ~ drug + week, data = trial, x = TRUE, y = TRUE, eps = 1e-10)
X <- cbind(drug = c(0, 1, 1), week = c(0, 1, 6))
limited <- function(values) {
  limits <- attr(values, "limits")
  list(predicted = c(values), lower = c(limits$lower), upper = c(limits$upper))
}
for (method in c("discrete", "interpolated")) {
  found[[method]] <- lapply(c(0.1, 0.5, 0.9), function(q) {
    limited(Quantile(fit)(q, X = X, conf.int = 0.9, method = method))
  })
}
average <- Mean(fit)(X = X, conf.int = 0.95)
found$mean <- list(predicted = c(average), se = c(attr(average, "limits")$upper - average) / qnorm(0.975))
# rms gives P(Y >= 5), which is P(Y > y) for any y from the value before 5.
above <- ExProb(fit)(X = X, y = 5, conf.int = 0.95)
found$exceedance <- limited(above)

writeLines(jsonlite::toJSON(found, digits = 10), "tests/cases/emmeans.json")
