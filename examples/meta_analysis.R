# An invented meta-analysis, written for WinBUGS. It runs with: scedbridge run-script
library(R2OpenBUGS)

estimate <- c(0.9, 0.2, 0.6, 1.4, 0.5, 0.8)
precision <- 1 / c(0.3, 0.4, 0.2, 0.5, 0.3, 0.25)^2
model <- function() {
  for (i in 1:6) {
    estimate[i] ~ dnorm(effect[i], precision[i])
    effect[i] ~ dnorm(mu, tau)
  }
  mu ~ dnorm(0, 1.0E-4)
  tau ~ dgamma(2, 0.5)
}
set.seed(1)
inits <- function() list(mu = rnorm(1), tau = 1)
fit <- bugs(c("estimate", "precision"), inits, c("mu", "effect"), n.iter = 4000, model.file = model)
print(fit, digits.summary = 2)
