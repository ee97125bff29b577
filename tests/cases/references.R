# Prints the R values that test_penalty.py and test_covariance.py hold. Run from the project folder.
library(brglm2)
library(survey)
options(digits = 9)
wine <- read.csv("catglm/datasets/wine.csv")
control <- list(type = "AS_mean", epsilon = 1e-10, maxit = 1000)
print(coef(do.call(brmultinom, c(list(factor(rating) ~ temp + contact, wine, ref = 5), control))))
for (parallel in c(TRUE, FALSE)) {
  print(coef(do.call(bracl, c(list(ordered(rating) ~ temp + contact, wine, parallel = parallel), control))))
}
wine$w <- 1 + (seq_len(72) %% 5)
wine$stratum <- wine$judge > 4
design <- svydesign(~judge, strata = ~stratum, weights = ~w, data = wine)
fit <- svyglm(I(rating <= 2) ~ temp + contact, design, family = quasibinomial, epsilon = 1e-14)
print(rbind(coef(fit), SE(fit)))
fit <- svyolr(ordered(rating) ~ temp + contact, design, control = list(reltol = 1e-14))
print(rbind(coef(fit), SE(fit)))
