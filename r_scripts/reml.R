# REML fits of the single-case, two-level and three-level models in nlme.
#
# `design` is the design matrix. The coefficients of its first `random_count` columns vary between
# cases, and between clusters if there are several. A series of AR(1) errors is named by `series`,
# and `step` counts lags within it.
# `pooling` is "separate" (one case), "homogeneous" or "heterogeneous".

fit_reml <- function(y, design, random_count, cluster, case, series, step, pooling,
                     is_autocorrelated) {
  loadNamespace("nlme")
  terms <- paste0("x", seq_len(ncol(design)))
  data <- stats::setNames(data.frame(design), terms)
  data <- cbind(data, y = y, case = factor(case), series = factor(series), step = step)
  data$cluster <- factor(cluster)
  tryCatch(
    {
      fit <- if (pooling == "separate") {
        fit_one_case(data, terms, is_autocorrelated)
      } else {
        fit_hierarchy(data, terms, terms[seq_len(random_count)], pooling)
      }
      extract_reml_estimates(fit, levels(data$case))
    },
    error = function(e) list(error = conditionMessage(e))
  )
}

fit_one_case <- function(data, terms, is_autocorrelated) {
  nlme::gls(
    stats::reformulate(terms, "y", intercept = FALSE), data,
    correlation = if (is_autocorrelated) nlme::corAR1(form = ~ step | series),
    method = "REML", control = nlme::glsControl(msMaxIter = 500, apVar = FALSE)
  )
}

fit_hierarchy <- function(data, terms, random_terms, pooling) {
  has_clusters <- nlevels(data$cluster) > 1
  effects <- nlme::pdDiag(stats::reformulate(random_terms, intercept = FALSE))
  series <- if (has_clusters) ~ step | cluster / case else ~ step | case
  nlme::lme(
    stats::reformulate(terms, "y", intercept = FALSE), data,
    random = c(if (has_clusters) list(cluster = effects), list(case = effects)),
    correlation = nlme::corAR1(form = series),
    weights = if (pooling == "heterogeneous") nlme::varIdent(form = ~ 1 | case),
    method = "REML", control = nlme::lmeControl(msMaxIter = 500, msMaxEval = 2000, apVar = FALSE)
  )
}

# `sigma` is the innovation SD, one for each case; nlme's own is the stationary SD.
extract_reml_estimates <- function(fit, cases) {
  components <- fit$modelStruct
  is_two_level <- inherits(fit, "lme")
  get_coef <- function(component, ...) stats::coef(component, unconstrained = FALSE, ...)
  rho <- if (is.null(components$corStruct)) 0 else get_coef(components$corStruct)
  weights <- components$varStruct
  ratio <- if (is.null(weights)) 1 else get_coef(weights, allCoef = TRUE)[cases]
  interval <- nlme::intervals(fit, which = if (is_two_level) "fixed" else "coef")[[1]]
  extract_sds <- function(level) {
    if (level %in% names(components$reStruct)) {
      fit$sigma * sqrt(diag(nlme::pdMatrix(components$reStruct)[[level]]))
    }
  }
  list(
    coefficients = cbind(interval[, 2], sqrt(diag(stats::vcov(fit))), interval[, c(1, 3)]),
    sigma = fit$sigma * ratio * sqrt(1 - rho^2),
    rho = rho,
    between_sd = extract_sds("case"),
    cluster_sd = extract_sds("cluster")
  )
}
