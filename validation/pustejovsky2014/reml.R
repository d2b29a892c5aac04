# The corrected REML estimator of Pustejovsky, Hedges & Shadish (2014) for model MB1.

# The expected REML information of (within-case variance, phi, between-case variance).
compute_information <- function(data, within, phi, between) {
  same_case <- outer(data$case, data$case, "==")
  lag <- abs(outer(data$session, data$session, "-"))
  derivatives <- list(phi^lag, within * lag * phi^pmax(lag - 1, 0), 1)
  precision <- solve(same_case * (between + within * phi^lag))
  design <- cbind(1, data$treated)
  weighted <- precision %*% design
  projection <- precision - weighted %*% solve(crossprod(design, weighted), t(weighted))
  products <- lapply(derivatives, function(derivative) projection %*% (same_case * derivative))
  sapply(products, function(a) sapply(products, function(b) sum(a * t(b)) / 2))
}

# Returns the noncentrality parameter at which the distribution function of t is `probability`.
find_noncentrality <- function(statistic, df, probability) {
  gap <- function(ncp) suppressWarnings(pt(statistic, df, ncp)) - probability
  uniroot(gap, statistic + c(-3, 3), extendInt = "downX")$root
}

estimate_by_reml <- function(data) {
  data$treated <- as.numeric(data$phase == "B")
  fit <- nlme::lme(
    outcome ~ treated, data,
    random = ~ 1 | case, correlation = nlme::corAR1(0, ~ session | case),
    control = nlme::lmeControl(msMaxIter = 50, apVar = FALSE, returnObject = TRUE)
  )
  within <- fit$sigma^2
  between <- within * nlme::pdMatrix(fit$modelStruct$reStruct)[[1]][1, 1]
  phi <- coef(fit$modelStruct$corStruct, unconstrained = FALSE)[[1]]
  total <- within + between
  delta <- nlme::fixef(fit)[["treated"]] / sqrt(total)
  kappa <- sqrt(vcov(fit)["treated", "treated"] / total)
  weights <- c(1, 0, 1)
  covariance <- chol2inv(chol(compute_information(data, within, phi, between)))
  df <- 2 * total^2 / drop(weights %*% covariance %*% weights)

  # The authors keep the degrees of freedom above 2 where a variance needs that.
  bounded_df <- max(df, 2.001)
  compute_correction <- function(df) 1 - 3 / (4 * df - 1)
  g <- compute_correction(df) * delta
  inflation <- bounded_df / (bounded_df - 2)
  variance <- compute_correction(df)^2 *
    (inflation * kappa^2 + g^2 * (inflation - 1 / compute_correction(bounded_df)^2))
  bounds <- sapply(c(0.975, 0.025), find_noncentrality, statistic = delta / kappa, df = bounded_df)
  list(
    g_AB = g + c(0, -1, 1) * qt(0.975, df) * sqrt(variance),
    g_noncentral = c(g, kappa * bounds),
    V_g_AB = variance
  )
}
